"""Trainings that give no NaN and still go wrong, and healthy ones that look like them."""

import pytest

from archive import Archive
from tests.support.cli import tfarchive
from tests.support.fixtures_web import web_client
from tests.support.trainings import LAYERS, OPTIMIZER_LINE, from_step, write_training

DEAD = from_step(13, "middle", dead_share=1.0, gradient_norm=0.0)
STILL = {"update_norm": 0.0}
FAINT = from_step(0, "first", gradient_norm=1e-8, update_norm=1e-10)
TANH = {"activations": ("tanh", "relu", "linear")}
SOFTMAX = {"activations": ("relu", "relu", "softmax")}
FALLING = {"loss": lambda step: 0.8**step}
FROZEN = {"kind": "frozen", "has_gradient": None, "is_written": False}

# The changes and options of each training, and its only finding's kind, layer, step and line.
WRONG = {
    "dead": ([DEAD], {}, ("dead_units", "middle", 13, 2)),
    "mostly_dead": ([from_step(5, "first", dead_share=0.95)], {}, ("dead_units", "first", 5, 1)),
    "saturated": (
        [from_step(0, "first", saturated_share=0.97)],
        TANH,
        ("saturated", "first", 0, 1),
    ),
    "lone_softmax": (
        [from_step(0, "out", activation_max=1.0, activation_deviation=0.0)],
        SOFTMAX,
        ("saturated", "out", 0, 3),
    ),
    "vanishing": ([FAINT], {}, ("vanishing_gradients", "first", 0, 1)),
    "cut_off": (
        [],
        {"variables": {"first": {"has_gradient": False, "is_written": False}}},
        ("no_gradient", "first", 0, 1),
    ),
    "flat": ([from_step(0, "first", gradient_norm=0.0)], {}, ("no_gradient", "first", 0, 1)),
    "rate_of_zero": (
        [from_step(4, **STILL)],
        {"rate": lambda step: 0.01 * (step < 4)},
        ("no_updates", None, 4, OPTIMIZER_LINE),
    ),
    "not_applied": (
        [from_step(0, **STILL)],
        {"variables": {name: {"is_written": False} for name in LAYERS}},
        ("no_updates", None, 0, OPTIMIZER_LINE),
    ),
    "exploded": (
        [],
        {"loss": lambda step: 3.0**step},
        ("diverged", None, 6, OPTIMIZER_LINE),
    ),
    "skipped": ([], {"skipped": range(20)}, ("skipped_updates", None, 0, OPTIMIZER_LINE)),
    "frozen": ([], {"variables": {"middle": FROZEN}}, ("frozen", "middle", None, 2)),
}
HEALTHY = {
    "good": ([], {}),
    "revived": ([from_step(3, "middle", 15, dead_share=1.0)], {}),
    "sparse_and_learning": ([from_step(5, "first", dead_share=0.95)], FALLING),
    "sure": ([from_step(0, "out", activation_max=1.0, activation_deviation=0.4)], SOFTMAX),
    "half_dead": ([from_step(5, "first", dead_share=0.7)], {}),
    "saturates_by_learning": ([from_step(9, "first", saturated_share=0.97)], TANH | FALLING),
    "small_gradient_under_adam": ([from_step(0, "first", gradient_norm=1e-8)], {}),
    "comes_to_rest": ([from_step(9, "first", gradient_norm=1e-8, update_norm=1e-10)], FALLING),
    "warm_up": ([from_step(0, last=5, **STILL)], {"rate": lambda step: 0.01 * (step > 5)}),
    "ends_at_zero": ([from_step(18, **STILL)], {"rate": lambda step: 0.01 * (step < 18)}),
    "margin_met": ([from_step(8, gradient_norm=0.0, **STILL)], {"loss": lambda s: float(s < 8)}),
    "plateau": (
        [from_step(10, **STILL)],
        FALLING | {"steps": 80, "rate": lambda step: 0.1**step},
    ),
    "finds_its_scale": ([], {"skipped": range(12)}),
    "spike": ([], {"loss": lambda step: 1e6 if step == 7 else 1.0}),
}


@pytest.fixture(scope="module")
def url(make_database, tmp_path_factory):
    root, url = tmp_path_factory.mktemp("trainings"), make_database()
    for name, (changes, options, *_) in (WRONG | HEALTHY).items():
        write_training(root / name, *changes, **options)
    nights = [[], [], [DEAD], [DEAD]]
    for night, changes in enumerate(nights):
        write_training(
            root / "nights" / f"night{night}", *changes, started=1_710_000_000 + night * 86400
        )
    with Archive(url) as archive:
        archive.ingest(root / "nights", tags={"series": "nightly"})
        archive.ingest(root)
    return url


@pytest.fixture(scope="module")
def trainings(url):
    with Archive(url, read_only=True) as archive:
        yield archive


def columns(rows, *names):
    return [tuple(row[name] for name in names) for row in rows]


@pytest.mark.parametrize("run", WRONG)
def test_a_cause_is_named_once_with_its_layer_step_and_line(trainings, run):
    assert columns(trainings.findings(run), "kind", "layer", "step", "line") == [WRONG[run][2]]


@pytest.mark.parametrize("run", HEALTHY)
def test_a_healthy_training_has_no_finding(trainings, run):
    assert trainings.findings(run).column("detail") == []
    assert trainings.check(run, run, parts=["learning"]).verdict == "pass"


def test_only_faults_change_the_verdict(trainings):
    verdicts = {
        run: trainings.why(run).verdict for run in ("dead", "frozen", "exploded", "skipped")
    }
    assert list(verdicts.values()) == ["finite", "finite", "fault", "fault"]


def test_a_finding_is_placed_in_its_epoch(trainings):
    found = columns(trainings.findings("dead"), "rank", "severity", "phase", "epoch", "batch")
    assert found == [(1, "warning", "train", 1, 3)]


def test_a_baseline_tells_what_is_new(trainings):
    is_new = {
        baseline: trainings.findings("dead", baseline)[0]["is_new"]
        for baseline in (None, "good", "night2", "exploded")
    }
    # A run that diverged says nothing of how the model learns.
    assert is_new == {None: None, "good": True, "night2": False, "exploded": None}


def test_a_lesser_share_counts_only_against_a_baseline_with_far_fewer(trainings):
    [found] = trainings.findings("half_dead", "good")
    assert found["summary"].startswith("70% of the units of first are dead from step 5 on")
    assert found["baseline_note"].startswith("There the share was 10% at most.")
    assert not trainings.findings("half_dead", "sparse_and_learning")


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ("dead --only learning", 1),
        ("dead --only learning --baseline night2", 1),
        ("dead --only learning --accept middle", 0),
        ("dead --only learning --accept dead_units", 0),
        ("dead --baseline good", 1),
        ("dead --baseline night2", 0),
        ("dead --baseline good --only health", 0),
        ("frozen --baseline good", 1),
        ("frozen --only learning --baseline frozen", 0),
        ("exploded --baseline good --only health", 1),
        ("skipped --only learning", 1),
        ("night2", 1),
        ("night3", 0),
    ],
)
def test_the_gate_fails_on_what_is_new_or_asked_for(url, arguments, code):
    assert tfarchive("check", *arguments.split(), db=url).code == code


@pytest.mark.parametrize(
    ("command", "line"),
    [
        ("why night2", 0),
        ("check night2", 1),
        ("faults night2", 0),
        ("history --tag series=nightly", 1),
        ("compare night1 night2", 2),
    ],
)
def test_each_report_leads_with_the_finding(url, command, line):
    lead = tfarchive(*command.split(), db=url).stdout.splitlines()[line]
    assert "All units of middle are dead from step 13 on" in lead


def test_history_names_the_run_in_which_it_began(url):
    assert "night2" in tfarchive("history", "--tag=series=nightly", db=url).stdout.splitlines()[1]


def test_an_empty_list_of_origins_points_to_the_finding(url):
    result = tfarchive("why", "dead", "--format=json", db=url)
    assert result.json == []
    assert "All units of middle are dead" in result.stderr


def test_the_page_leads_with_the_finding_and_shows_the_layers(url):
    with web_client(url) as client:
        page = client.get("/runs/dead").text
        rows = client.get("/api/findings", params={"run": "dead"}).json()
    assert page.index("All units of middle are dead") < page.index("Layers by step")
    assert "<dt>No NaN</dt>" in page
    assert page.count('class="is-zero"') == 7
    assert [row["kind"] for row in rows] == ["dead_units"]
