import csv
import io
import json
import math
import random
import sys
from collections import Counter
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from archive import Rows, text
from archive.cli import output
from archive.cli.output import Column, Format
from archive.cli.tables import lay_out
from archive.text.lines import labelled

HOSTILE = "[red]a\x1b[2J\x9b\u202eb\r\x07\x7f"


@pytest.fixture
def printed(capsys):
    def print_rows(rows, format):
        output.print_rows(rows, format)
        return capsys.readouterr().out

    return print_rows


def lines(rows, room):
    return list(lay_out(rows, [Column(name) for name in rows.columns], room)[0])


@pytest.mark.parametrize("format", Format)
def test_no_control_character_reaches_the_terminal(printed, format):
    out = printed(Rows([HOSTILE, "list"], [(HOSTILE, [HOSTILE])]), format)
    assert out.replace("\n", "").isprintable()
    assert "[red]a" in out


def test_reports_and_notices_are_inert_too(capsys):
    output.print_lines([*labelled(HOSTILE, [HOSTILE, "x\ny"]), *labelled("absent", [None])])
    output.say(HOSTILE)
    output.notice(HOSTILE)
    out, err = capsys.readouterr()
    assert len(out.splitlines()) == 3
    assert (out + err).replace("\n", "").isprintable()


def test_json_is_valid_and_exact_whatever_the_values(printed):
    moment = datetime(2025, 6, 12, 8, tzinfo=UTC)
    values = (math.nan, [-math.inf], Decimal("NaN"), Decimal(2**70), 0.1, moment, b"\xff", HOSTILE)
    expected = ["NaN", ["-Infinity"], "NaN", 2**70, 0.1, moment.isoformat(), "\\xff", HOSTILE]
    for value, wanted in zip(values, expected, strict=True):
        rows = Rows(["v"], [(value,), (None,)])
        assert json.loads(printed(rows, Format.JSON)) == [{"v": wanted}, {"v": None}]
        assert json.loads(printed(rows, Format.JSONL).splitlines()[0]) == {"v": wanted}


def test_no_rows_are_still_json_and_csv(printed):
    assert [printed(Rows(["a"]), format) for format in Format] == ["", "[]\n", "", "a\n"]


def test_csv_disarms_formulas_and_leaves_numbers_alone(printed):
    values = ("=1+1", " @x", "-a", "+a", "\tx", 'a,"b"\nc', -3, -0.5, Decimal("-1.5"), None, True)
    out = printed(Rows([f"={n}" for n in range(len(values))], [values]), Format.CSV)
    header, row = csv.reader(io.StringIO(out))
    assert header[0] == "'=0"
    assert row[:6] == ["'=1+1", "' @x", "'-a", "'+a", "'\tx", 'a,"b"\nc']
    assert row[6:] == ["-3", "-0.5", "-1.5", "", "true"]


def test_a_table_aligns_numbers_and_wide_characters():
    assert lines(Rows(["op", "n"], [("損失", 5), ("a", 100), ("b", None)]), None) == [
        "op      n",
        "----  ---",
        "損失    5",
        "a     100",
        "b       -",
    ]


def test_a_long_value_is_whole_in_a_pipe_and_folded_on_a_terminal():
    name = "/".join(["layer_normalization"] * 9) + "x" * 90
    rows = Rows(["op", "n"], [(name, 1)])
    assert lines(rows, None)[2] == f"{name}  1"
    folded = lines(rows, 80)
    assert max(map(len, folded)) <= 80
    assert "".join(line.split()[0] for line in folded[2:]) == name


def test_folding_cuts_nothing_and_reads_no_markup():
    choices = random.Random(0)
    pieces = ["[red]", "[/]", ":smile:", "損失", "\\", "a/b", " ", "x" * 30]
    for _ in range(100):
        values = ["".join(choices.choices(pieces, k=choices.randint(1, 12))) for _ in range(3)]
        row = (values[0], 10**12, *values[1:])
        room = choices.randint(20, 120)
        folded = lines(Rows(["A", "B", "C", "D"], [row]), room)
        assert all(text.width(line) <= room and line == line.rstrip() for line in folded)
        printed = Counter(filter(lambda character: character not in "ABCD- ", "".join(folded)))
        assert printed == Counter("".join(map(str, row)).replace(" ", ""))


def test_too_many_columns_for_the_terminal_become_records():
    rows = Rows([f"column_{n}" for n in range(10)], [tuple(range(10))] * 2)
    assert lines(rows, 80)[8:12] == ["column_8  8", "column_9  9", "", "column_0  0"]


def test_a_narrow_terminal_gives_up_minor_columns_and_names_them():
    rows = Rows(["a", "b", "c"], [(10**9,) * 3])
    table, left_out = lay_out(
        rows, [Column("a", minor=True), Column("b", minor=True), Column("c")], 25
    )
    assert (next(table).split(), left_out) == (["a", "c"], ["b"])


def test_a_locale_that_lacks_a_character_does_not_stop_the_output(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True))
    output.prepare_streams()
    output.say("é")
    assert sys.stdout.buffer.getvalue() == b"\\xe9\n"
