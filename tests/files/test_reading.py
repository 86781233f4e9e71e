import io
import os
import pickle
import random
from dataclasses import replace

import pytest

from archive import Archive
from archive.files.listing import walk
from archive.files.object_stores import store_of
from archive.files.ranged_stream import RangedStream
from tests.support.cli import tfarchive
from tests.support.digest import digest
from tests.support.dumps import Dump, dump_file, record_offsets
from tests.support.samples import sample

pytestmark = pytest.mark.slow

TRACES = "graph_execution_traces"


def digest_of(make_database, *paths):
    url = make_database()
    with Archive(url) as archive:
        archive.ingest(*paths)
    return digest(url)


def long_dump(folder, traces):
    dump = Dump(folder)
    graph = dump.graph("step")
    dump.op(graph, "add", "AddV2")
    dump.trace(graph, "add")
    dump.records[TRACES] *= traces
    dump.call(graph)
    return dump_file(dump.write(), TRACES)


def test_a_bucket_gives_the_archive_that_a_disk_gives(s3, db_url, make_database):
    names = ["mode_full_tensor", "rm_fast"]
    for name in names:
        s3.upload(sample(name), f"team a/é+#%20?/{name}")
    s3.put("team a/", b"")

    assert tfarchive("ingest", s3.url(), "--jobs", 2, db=db_url).code == 0
    assert digest(db_url) == digest_of(make_database, *map(sample, names))


def test_a_grown_object_is_read_from_the_stored_offset(
    s3, archive, db_url, make_database, tmp_path
):
    file = long_dump(tmp_path / "live", 12_000)
    whole, key = file.read_bytes(), f"live/{file.name}"
    stored = record_offsets(whole)[11_000]
    url = s3.upload(file.parent, "live")
    s3.put(key, whole[: stored + 5])
    archive.ingest(url, batch_size=4_000)
    # Its end, to learn when the run ended, and then four ranges of growing size.
    assert len(s3.ranges(TRACES)) <= 5

    s3.put(key, whole)
    s3.requests.clear()
    archive.ingest(url)

    assert [start for start, _ in s3.ranges(TRACES) if start < stored - 65_536] == [0]
    assert sum(end - start for start, end in s3.ranges(TRACES)) < len(whole) / 4
    assert digest(db_url) == digest_of(make_database, file.parent)


def test_an_object_that_grows_within_one_version_is_read_on(
    s3, archive, db_url, make_database, tmp_path, monkeypatch
):
    """Google's zonal buckets append to an object, and leave its generation as it is."""
    file = long_dump(tmp_path / "live", 50)
    url = s3.upload(file.parent, "live")
    store = store_of(url)
    earlier = [
        replace(each, size=each.size // 2) if each.url.endswith(TRACES) else each
        for each in store.objects(url, at_any_depth=True)
    ]
    with monkeypatch.context() as patch:
        patch.setattr(store, "objects", lambda *_, **__: earlier)
        assert archive.ingest(url).added["graph_traces"] == 25

    archive.ingest(url)

    assert digest(db_url) == digest_of(make_database, file.parent)


def test_objects_whose_zeros_are_filled_in_give_the_clean_archive(
    s3, archive, db_url, make_database, tmp_path
):
    file = long_dump(tmp_path / "live", 50)
    url = s3.upload(file.parent, "live")
    for path in (file, dump_file(file.parent, "metadata")):
        s3.put(f"live/{path.name}", bytes(40) + path.read_bytes()[40:])
    assert len(archive.ingest(url).problems) == 2

    archive.ingest(s3.upload(file.parent, "live"))

    assert digest(db_url) == digest_of(make_database, file.parent)


def test_a_neighbour_costs_one_small_read_and_an_unchanged_tree_one_listing(s3, archive):
    url = s3.upload(sample("rm_fast"), "run")
    s3.put("run/model.ckpt", random.Random(0).randbytes(2 << 20))
    archive.ingest(url)
    assert s3.ranges("model.ckpt") == [(0, 16_384)]

    s3.requests.clear()
    archive.ingest(url)
    assert [each.args.get("list-type") for each in s3.requests] == ["2"]


def test_every_page_of_a_listing_is_read_and_none_is_kept(s3, monkeypatch):
    monkeypatch.setenv("MOTO_S3_DEFAULT_MAX_KEYS", "3")
    keys = [f"logs/{number % 2}/{number}" for number in range(8)]

    def listed():
        return sorted(file.path for folder in walk(s3.url("logs/")) for file in folder.files)

    for key in [*keys[:-1], "logs2/other"]:
        s3.put(key, b"x")
    assert listed() == sorted(map(s3.url, keys[:-1]))
    assert len(s3.requests) == 3
    s3.put(keys[-1], b"x")
    assert listed() == sorted(map(s3.url, keys))


def test_naming_one_object_of_a_dump_takes_its_set(s3, archive, db_url, make_database, tmp_path):
    file = long_dump(tmp_path / "one", 3)
    archive.ingest(f"{s3.upload(file.parent, 'one')}/{file.name}")
    assert digest(db_url) == digest_of(make_database, file.parent)


def test_an_object_replaced_by_other_content_is_reported_and_the_archive_kept(
    s3, archive, db_url, tmp_path
):
    file = long_dump(tmp_path / "run", 5)
    url = s3.upload(file.parent, "run")
    archive.ingest(url)
    before = digest(db_url)["tensors"]

    s3.put(f"run/{file.name}", long_dump(tmp_path / "other", 5).read_bytes())

    assert [each.kind for each in archive.ingest(url).problems] == ["rewritten"]
    assert digest(db_url)["tensors"] == before


@pytest.mark.parametrize("heeds_if_match", [True, False])
def test_two_versions_of_an_object_are_never_mixed(s3, heeds_if_match):
    s3.put("run/file", b"a" * 200_000)
    [folder] = walk(s3.url("run"))
    if not heeds_if_match:
        s3.interfere = lambda request: request.environ.pop("HTTP_IF_MATCH") and None
    with pickle.loads(pickle.dumps(folder.files[0])).open() as stream:
        assert stream.read(10) == b"a" * 10
        s3.put("run/file", b"b" * 200_000)
        with pytest.raises(FileNotFoundError, match="replaced"):
            stream.read()


def test_an_object_replaced_in_mid_read_is_finished_by_the_next_ingest(
    s3, archive, db_url, make_database, tmp_path
):
    file = long_dump(tmp_path / "live", 5_000)
    whole, key = file.read_bytes(), f"live/{file.name}"
    url = s3.upload(file.parent, "live")
    s3.put(key, whole[:-1_000])

    def replace_after_two_reads(_):
        if len(s3.ranges(TRACES)) == 3:
            s3.put(key, whole)

    s3.interfere = replace_after_two_reads
    assert archive.ingest(url, batch_size=300).problems == []
    assert 0 < digest(db_url)["tensors"][0] < 4_000
    archive.ingest(url)
    assert digest(db_url) == digest_of(make_database, file.parent)


def test_a_ranged_stream_reads_as_a_file_does():
    choices = random.Random(1)
    content = choices.randbytes(20 << 20)
    stream, plain = RangedStream(lambda a, b: content[a:b], len(content)), io.BytesIO(content)
    for _ in range(300):
        if choices.random() < 0.3:
            place = choices.choice([(choices.randrange(21 << 20),), (-7, os.SEEK_END)])
            assert stream.seek(*place) == plain.seek(*place)
        count = choices.choice([0, 1, 5_000, 70_000, 1 << 20, 9 << 20])
        assert stream.read(count) == plain.read(count)
        assert stream.tell() == plain.tell()
