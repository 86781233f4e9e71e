"""What is stored and said of the time that a step makes the user wait."""

import pytest

from archive import Archive
from archive.analysis.marks import Marks
from archive.analysis.runs.caveats import find_caveats
from archive.formats.protobuf.messages import RunMetadata
from tests.support.cli import tfarchive
from tests.support.manual import DOCS, assert_shows, blocks, parse, transcript
from tests.support.profiles import call, capture, eager, marker, read_file
from tests.support.samples import public

PARTS = ("input_us", "compute_us", "transfer_us", "between_us")
NO_CUPTI = "worker: Failed to load libcupti (is it installed and accessible?)"


def waiting_for_input():
    """Steps of 100 µs, of which 82 wait. One has a long pause after it, and two validate."""
    python, compute, producer = [], [], []
    for number, start in enumerate([0, 100, 200, 300, 9000, 9100, 9200]):
        python += [marker(number, start, 97), *eager("IteratorGetNext", start, 82)]
        producer += [("Iterator::Root::Prefetch::Map", start, 82), ("read:PyFunc", start, 82)]
        compute.append(("dense/MatMul:MatMul", start + 82, 15))
    for start in (9300, 9305):
        python += call("test_function", start, 4)
        compute.append(("dense/MatMul:MatMul", start + 1, 2))
    return capture({"/host:CPU": {"python": python, "compute": compute, "tf_data": producer}})


def complaining(planes=(), batches=1, **messages):
    python = [e for n in range(7) for e in (marker(batches * n, 9 * n, 8), ("a:Neg", 9 * n, 1))]
    space = capture({"/host:CPU": {"python": python}, **dict(planes)})
    for field, message in messages.items():
        getattr(space, field).append(message.encode())
    return space


@pytest.fixture(scope="module")
def url(make_database, tmp_path_factory):
    logs, url = tmp_path_factory.mktemp("logs"), make_database()
    for name, space in {
        "waiting": waiting_for_input(),
        "no_cupti": complaining({"/device:GPU:0": {}}, errors=NO_CUPTI),
        "no_gpu": complaining(errors=NO_CUPTI),
        "dropped": complaining(warnings="Detected GPU events dropped on worker: 12 dropped."),
        "by_fours": complaining(batches=4),
        "empty": capture({"/host:CPU": {"python": []}}),
    }.items():
        (logs / name).mkdir()
        (logs / name / "worker.xplane.pb").write_bytes(space.SerializeToString())
    with Archive(url) as archive:
        archive.ingest(logs)
    return url


@pytest.fixture(scope="module")
def archive(url):
    with Archive(url) as archive:
        yield archive


def test_the_typical_step_adds_up_and_ignores_a_pause_and_validation(archive):
    [stored] = archive.sql("SELECT * FROM typical_steps WHERE run = 'waiting'")
    assert (stored["phase"], stored["time_us"], stored["step_us"]) == ("train", 100, 97)
    for row in (stored, archive.typical_step("waiting")):
        assert [row[part] for part in PARTS] == pytest.approx([82, 15, 0, 3])
        assert row["input_stage"] == "Map"


def test_steps_that_are_asked_for_are_of_one_phase(archive):
    step = archive.typical_step("waiting", step=(0, 1))
    assert (step["phase"], step["profiles"], step["step_us"]) == ("train", 2, 100)
    assert archive.step_times("waiting").column("step_us") == [100, 100, 100, 8700, 100, 100]


def test_another_phase_can_be_asked_for(archive, url, open_web):
    assert "<b>4" in open_web(url).get("/runs/waiting/profile?phase=validation").text
    step = archive.typical_step("waiting", phase="validation")
    assert (step["phase"], step["step_us"]) == ("validation", 4)
    assert archive.profile("waiting", phase="validation").column("time_us") == [2]
    assert "the phase predict" in archive.profile("waiting", phase="predict").notices[0]


@pytest.mark.parametrize("by", ["op", "type"])
def test_the_producers_thread_is_not_in_the_divisor(archive, by):
    shares = {row["op_type"]: row["share"] for row in archive.profile("waiting", by=by)}
    assert shares.pop("PyFunc", None) is None
    assert shares == pytest.approx({"IteratorGetNext": 82 / 97, "MatMul": 15 / 97})


def test_profile_prints_the_split(url):
    lines = [
        " ".join(line.split())
        for line in tfarchive("profile", "waiting", db=url).stdout.splitlines()
    ]
    assert lines[2:6] == [
        "a few steps take far longer, so that the mean is 1.82 ms",
        "of which input 82 us 82.0% mostly waiting for the tf.data stage Map",
        "compute 15 us 15.0%",
        "between steps 3 us 3.0%",
    ]


def test_a_step_of_four_batches_says_so_and_is_not_compared_with_a_step_of_one(archive, url):
    assert "each step runs 4 batches" in tfarchive("profile", "by_fours", db=url).stdout
    printed = tfarchive("check", "by_fours", "--baseline", "no_gpu", "--only", "step", db=url)
    assert "with 4 batches in a step" in " ".join(printed.stdout.split())


@pytest.mark.parametrize(
    ("run", "kind", "hides_timings", "words"),
    [
        ("no_cupti", "no_device_trace", True, NO_CUPTI),
        ("no_gpu", "capture_message", False, NO_CUPTI),
        ("dropped", "dropped_events", True, "12 dropped"),
        ("empty", "empty_capture", False, "holds no op"),
    ],
)
def test_what_a_capture_lacks_is_its_only_caveat(archive, run, kind, hides_timings, words):
    assert [caveat["kind"] for caveat in archive.show(run)["caveats"]] == [kind]
    flags = archive.sql(f"SELECT hides_timings FROM _timing_caveats WHERE run = '{run}'")
    assert flags.tuples == [(hides_timings,)]
    assert words in " ".join(archive.profile(run).notices)


def test_a_run_with_a_capture_is_not_told_to_take_one(store):
    run = store(
        complaining(), RunMetadata(), RunMetadata(partition_graphs=[{"node": [{"name": b"a"}]}])
    )
    find_caveats(Marks(run.connection, run.run_id))
    assert run.rows("kind", "caveats") == []


NIGHT = "../samples/keras_logs/nightly/ranker/2026-12-"
EXPERIMENT = "../samples/keras_logs/experiments/"


def captures_in(folder):
    return [
        item for path in sorted(public(folder).rglob("*.xplane.pb")) for item in read_file(path)
    ]


def median_of(run, column):
    return run.one(f"percentile_cont(0.5) WITHIN GROUP (ORDER BY {column})", "profiles")[0] / 1000


@pytest.mark.parametrize(
    ("folder", "least_ms", "most_ms"),
    [
        *((f"{NIGHT}{night:02}", 7, 9) for night in range(1, 5)),
        *((f"{NIGHT}{night:02}", 19, 26) for night in range(5, 9)),
        *((f"{NIGHT}{night:02}", 253, 253) for night in range(9, 13)),
        *((EXPERIMENT + name, ms, ms) for name, ms in [("slow_callback", 261), ("xla", 14)]),
        *((EXPERIMENT + name, ms, ms) for name, ms in [("xla_wide", 35), ("jax_512", 4)]),
        (EXPERIMENT + "jax_2048", 15, 15),
    ],
)
def test_the_periods_of_real_captures(store, folder, least_ms, most_ms):
    run = store(*captures_in(folder))
    margin = max(0.5, 0.02 * most_ms)  # The reference values are rounded to milliseconds.
    assert least_ms - margin <= median_of(run, "period_us") <= most_ms + margin
    for period, *parts in run.rows(
        f"period_us, {', '.join(PARTS)}", "profiles", "AND period_us > 0"
    ):
        assert sum(parts) == pytest.approx(period)


def test_the_manual_shows_what_is_printed(url):
    tfarchive("ingest", public(NIGHT + "09").resolve(), db=url)
    [block] = [b for b in blocks(parse(DOCS / "profiling.md")) if "2026-12-09" in b.text]
    command, shown = transcript(block)
    assert_shows(shown, tfarchive(*command.split()[1:], db=url).stdout)
    assert tfarchive("show", "2026-12-09", "--format", "json", db=url).json[0]["caveats"] == []


def test_where_the_time_of_real_captures_goes(store):
    waiting = store(*captures_in(NIGHT + "09"))
    assert median_of(waiting, "input_us") == pytest.approx(230, rel=0.02)
    assert waiting.one("mode() WITHIN GROUP (ORDER BY input_stage)", "profiles") == ("Map",)
    sleeping = store(*captures_in(EXPERIMENT + "slow_callback"))
    assert round(median_of(sleeping, "span_us")) == 11
    assert median_of(sleeping, "between_us") == pytest.approx(250, rel=0.02)
    assert median_of(store(*captures_in("v100_bert")), "span_us") == pytest.approx(21.3, rel=0.02)
    assert store(*captures_in("windows_no_cupti")).one("lacks_device_trace", "captures") == (True,)
