import json

import pytest

from tests.support.cli import tfarchive


def test_parquet_lists_what_it_wrote(samples_url, tmp_path):
    arguments = ["mode_shape", "non_ascii", "--to", "parquet", "--output", tmp_path]
    for row in tfarchive("export", *arguments, "--format", "json", db=samples_url).json:
        folder = tmp_path / f"run={row['run']}"
        assert row["path"] == str(folder)
        assert row["size_bytes"] == sum(path.stat().st_size for path in folder.iterdir())
    assert len(list(tmp_path.iterdir())) == 2


def test_perfetto_goes_to_a_file_and_dot_to_standard_output(samples, samples_url, tmp_path):
    trace = tmp_path / "trace.json"
    tfarchive("export", "rm_fast", "--to", "perfetto", "--output", trace, db=samples_url)
    assert json.loads(trace.read_text()) == samples.perfetto_trace("rm_fast")
    dot = tfarchive("export", "train_broken", "--to", "dot", db=samples_url)
    assert dot.stdout.strip() == samples.dot_graph("train_broken").strip()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("rm_fast --to parquet", "needs --output"),
        ("rm_fast rm_slow --to dot", "takes one run"),
        ("rm_fast --to dot --step 1", "goes with --to perfetto"),
        ("rm_fast --to parquet --output nowhere://bucket", "not supported"),
        (f"rm_fast --to parquet --output {__file__}", "Cannot write"),
    ],
)
def test_wrong_usage_names_its_cause(samples_url, arguments, cause):
    result = tfarchive("export", *arguments.split(), db=samples_url)
    assert (result.code, cause in result.stderr) == (2, True)
