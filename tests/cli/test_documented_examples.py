"""The manual's examples run on the example runs, and print what the pages show."""

import inspect
import os
import re
import shlex
import subprocess
import sys
from itertools import pairwise
from typing import get_args

import duckdb
import pytest

from archive import Archive
from tests.support.cli import tfarchive
from tests.support.manual import (
    DOCS,
    EXAMPLE_RUNS,
    assert_shows,
    blocks,
    parse,
    sections,
    transcript,
)
from tests.support.samples import ROOT

PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]
TENSORFLOW = os.environ.get("TFARCHIVE_TEST_TENSORFLOW")
RUN_NAMES = {path.name for path in EXAMPLE_RUNS.iterdir()}


def examples(page, language):
    found = [block for block in blocks(parse(page)) if block.language == language]
    assert found, f"{page.name} has no {language} block"
    return found


def commands(block):
    """The arguments of each tfarchive command in a shell block."""
    lines = [shlex.split(line, comments=True) for line in block.text.splitlines()]
    return [words[1:] for words in lines if words[:1] == ["tfarchive"]]


@pytest.fixture(scope="module")
def examples_url(make_database):
    url = make_database()
    with Archive(url) as archive:
        archive.ingest(EXAMPLE_RUNS)
    return url


@pytest.fixture
def on_examples(examples_url, monkeypatch, tmp_path):
    """The archive is shared between tests, so only read it."""
    monkeypatch.setenv("TFARCHIVE_DB", examples_url)
    monkeypatch.chdir(tmp_path)


def run_commands_that_name_an_example_run(page):
    shell = [b for b in examples(DOCS / page, "sh") if RUN_NAMES & set(re.findall(r"\w+", b.text))]
    found = [arguments for block in shell for arguments in commands(block)]
    assert found
    for arguments in found:
        result = tfarchive(*arguments)
        assert result.code == 0, (arguments, result.stderr)


def test_the_tutorial_and_the_readme_show_what_is_printed(monkeypatch):
    """On a private server, as a new user has. The next test takes the last step."""
    monkeypatch.chdir(ROOT)
    *steps, recording = examples(DOCS / "tutorial.md", "console")
    assert transcript(recording)[0].startswith("tfarchive record")
    for block in [*steps, *examples(ROOT / "README.md", "console")]:
        command, shown = transcript(block)
        result = tfarchive(*shlex.split(command)[1:])
        assert_shows(shown, result.stdout + result.stderr)
        assert result.code == (1 if shown.startswith("FAIL") else 0)


def test_the_page_on_metrics_shows_what_is_printed(example_logs_url):
    for command, shown in map(transcript, examples(DOCS / "metrics.md", "console")):
        assert_shows(shown, tfarchive(*shlex.split(command)[1:], db=example_logs_url).stdout)


@pytest.mark.skipif(not TENSORFLOW, reason="TFARCHIVE_TEST_TENSORFLOW is not set")
def test_the_tutorials_script_is_recorded_as_shown(tmp_path):
    [script] = examples(DOCS / "tutorial.md", "python")
    command, shown = transcript(examples(DOCS / "tutorial.md", "console")[-1])
    arguments = [TENSORFLOW if word == "python" else word for word in shlex.split(command)[1:]]
    (tmp_path / arguments[-1]).write_text(script.text, encoding="utf-8")

    result = subprocess.run(
        [sys.executable, "-m", "archive", *arguments],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        check=True,
    )

    # The first `...` is for TensorFlow's own messages, which may be switched off.
    assert_shows(shown, f"{command}\n{result.stderr}")


@pytest.mark.usefixtures("on_examples")
@pytest.mark.parametrize(
    "page", ["finding-a-fault.md", "comparing.md", "ci.md", "sql.md", "pages.md", "formats.md"]
)
def test_the_commands_that_read_work(page):
    run_commands_that_name_an_example_run(page)


def test_the_commands_that_change_runs_work(db_url, monkeypatch, tmp_path):
    monkeypatch.setenv("TFARCHIVE_DB", db_url)
    monkeypatch.chdir(tmp_path)
    tfarchive("ingest", EXAMPLE_RUNS)
    run_commands_that_name_an_example_run("operating.md")


@pytest.mark.usefixtures("on_examples")
@pytest.mark.parametrize("page", ["comparing.md", "ci.md"])
def test_the_queries_find_rows(page):
    for block in examples(DOCS / page, "sql"):
        for query in filter(str.strip, block.text.split(";")):
            assert tfarchive("sql", query, "--format", "json").json, query


@pytest.mark.usefixtures("on_examples")
def test_duckdb_reads_an_export_as_shown():
    tfarchive("export", "train_broken", "--to", "parquet", "--output", "exports")
    [query] = examples(DOCS / "formats.md", "sql")
    assert ("train_broken", "Log", 8) in [row[:3] for row in duckdb.sql(query.text).fetchall()]


def test_every_command_and_option_that_is_shown_exists():
    shell = [block for page in PAGES for block in blocks(parse(page)) if block.language == "sh"]
    found = [arguments for block in shell for arguments in commands(block)]
    assert found
    for arguments in found:
        own = arguments[: arguments.index("--")] if "--" in arguments else arguments
        # An unknown command or option is refused before --help is acted on.
        result = tfarchive(*own, "--help")
        assert result.code == 0, (arguments, result.stderr)


@pytest.mark.usefixtures("on_examples")
def test_the_python_examples_print_what_is_shown(capsys, monkeypatch):
    monkeypatch.chdir(ROOT)
    found = blocks(parse(DOCS / "python.md"))
    assert found
    names = {}
    for code, shown in zip(found[::2], found[1::2], strict=True):
        assert (code.language, shown.language) == ("python", "text")
        exec(code.text, names)
        assert capsys.readouterr().out == shown.text


def documented_calls():
    """The code spans in the first column of the tables of methods."""
    tokens = sections(parse(DOCS / "python.md"), 2)["Methods"]
    first_cells = [
        tokens[index + 2]
        for index, (row, cell) in enumerate(pairwise(tokens))
        if (row.type, cell.type) == ("tr_open", "td_open")
    ]
    return [s.content for cell in first_cells for s in cell.children if s.type == "code_inline"]


def parameters(method):
    for parameter in inspect.signature(method).parameters.values():
        if parameter.kind is parameter.VAR_KEYWORD:
            [typed_dict] = get_args(parameter.annotation)
            yield from typed_dict.__annotations__
        else:
            yield parameter.name


def test_the_manual_names_every_method():
    documented = {call.partition("(")[0] for call in documented_calls()}
    assert documented == {name for name in dir(Archive) if not name.startswith("_")}


def test_the_manual_names_only_real_parameters():
    for call in documented_calls():
        name, _, shown = call.partition("(")
        if shown:
            assert set(re.findall(r"\w+", shown)) <= set(parameters(getattr(Archive, name))), call
