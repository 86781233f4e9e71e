"""A script's arguments become parameters, and its secrets reach neither archive nor files."""

import shlex
import sys

import pytest

from archive.record.parameters import parameters_of, without_secrets


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("data --lr -1e-3 --epochs=3 -v", {"arg1": "data", "lr": -0.001, "epochs": 3, "v": True}),
        ("model.depth=4 +name=wide", {"model.depth": 4, "name": "wide"}),
        ("--sizes 8 16 --tag a --tag b", {"sizes": "8 16", "tag": "a b"}),
        ("--max_tokens 512 --key_dim 64", {"max_tokens": 512, "key_dim": 64}),
        ("--pin_memory --tokenizer bert -k 5", {"pin_memory": True, "tokenizer": "bert", "k": 5}),
        ("--db postgresql://ann:hunter2@host/db", {"db": "postgresql://host/db"}),
    ],
)
def test_arguments_are_named(line, expected):
    assert parameters_of(shlex.split(line)) == expected


@pytest.mark.parametrize(
    "line",
    [
        "--api-key hunter2",
        "--hfToken=hunter2",
        "--token -hunter2",
        "--token_hf hunter2",
        "--token2 hunter2",
        "--api_keys hunter2 other",
        "--dbpass hunter2",
        "-p hunter2",
        "-phunter2",
        "db.password=hunter2",
        "DB.PASSWORD hunter2",
        "--set password hunter2",
        "--env WANDB_API_KEY=hunter2",
        '--config \'{"password": "hunter2"}\'',
        "--user ann:hunter2",
        "--db ann:hunter2@host/db",
        "--db postgresql://ann:hunter2@host/db",
        "--data 'https://host/file?sig=hunter2&part=1'",
    ],
)
def test_a_secret_is_left_out_and_masked(line):
    arguments = [*shlex.split(line), "--lr", "0.125"]
    parameters = parameters_of(arguments)
    assert parameters["lr"] == 0.125
    assert "hunter2" not in str(parameters)
    masked = without_secrets(f"refused {arguments}", arguments)
    assert "hunter2" not in masked
    assert "0.125" in masked


def test_an_exception_that_quotes_a_secret_is_kept_without_it(archive, tmp_path):
    (tmp_path / "train.py").write_text(
        "import sys\nraise ValueError(f'{sys.argv[2]} and {sys.argv[4][9:16]} are refused')"
    )
    arguments = ["--token", "hunter2", "--data", "ftp://me:hunter3@host"]
    command = [sys.executable, tmp_path / "train.py", *arguments]
    folder = archive.record(command, keep=tmp_path / "kept").folder
    [ending] = archive.sql("SELECT * FROM run_endings")
    assert ending["message"] == "*** and *** are refused"
    assert "hunter" not in str(dict(ending))
    assert not [path for path in folder.iterdir() if b"hunter" in path.read_bytes()]
