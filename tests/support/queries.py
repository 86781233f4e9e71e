"""Short forms for asking an archive a question."""


def rows_of(archive, query):
    return [tuple(row) for row in archive.sql(query).tuples]


def column_of(archive, query):
    return [value for (value,) in rows_of(archive, query)]
