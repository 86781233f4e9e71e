"""FULL_TENSOR values that span many blocks and batches."""

import pytest

from archive.formats.dumps.summaries import Mode
from tests.support.dumps import Dump, vector
from tests.support.queries import rows_of

LENGTH = 600


@pytest.mark.parametrize(("batch_size", "remembered"), [(1000, 1000), (17, 1000), (1000, 5)])
def test_each_value_is_stored_once_however_the_file_is_divided(
    archive, tmp_path, monkeypatch, batch_size, remembered
):
    monkeypatch.setattr("archive.ingest.importers.dumps.values._MAX_KNOWN_DIGESTS", remembered)
    dump = Dump(tmp_path / "run")
    graph = dump.graph("step")
    least = [number * 7 % 45 for number in range(120)]
    # The second ingest meets values that the first has stored.
    for part in (least[:30], least[30:]):
        for low in part:
            proto = vector(range(low, low + LENGTH))
            dump.trace(graph, f"op_{low % 9}", mode=Mode.FULL_TENSOR, proto=proto)
            dump.trace(graph, "summarised")
        archive.ingest(dump.write(), batch_size=batch_size)

    stored = "SELECT minimum, length(content) FROM tensor_values ORDER BY 1"
    assert rows_of(archive, stored) == [(low, 8 * LENGTH) for low in range(45)]
    traced = "SELECT minimum FROM tensor_health ORDER BY seq"
    assert rows_of(archive, traced) == [(each,) for low in least for each in (low, None)]
