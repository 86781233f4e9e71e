"""The examples in the manual run, in their order, on the example runs."""

import re
import shlex

from archive import Archive
from tests.support.cli import tfarchive
from tests.support.samples import ROOT, sample


def examples(page, language):
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    blocks = re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)
    assert blocks
    return blocks


def test_the_examples_of_reading_work(db_url, monkeypatch, capsys):
    monkeypatch.setenv("TFARCHIVE_DB", db_url)
    monkeypatch.chdir(ROOT)
    exec("\n".join(examples("python.md", "python")), {})
    assert "8 True log_probs = tf.math.log(probs)" in capsys.readouterr().out

    with Archive() as archive:
        archive.ingest(sample("rm_slow"))
    for line in "".join(examples("reading.md", "sh")).splitlines():
        result = tfarchive(*shlex.split(line)[1:])
        assert result.code == 0, (line, result.stderr)


def test_the_manual_names_every_method():
    page = (ROOT / "docs" / "python.md").read_text(encoding="utf-8")
    public = [name for name in dir(Archive) if not name.startswith("_")]
    assert [name for name in public if not re.search(rf"\b{name}\b", page)] == []
