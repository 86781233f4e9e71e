"""PostgreSQL: tables, connections, the schema's lifecycle and the private server."""
