"""Planted histories: what change_points, the command, the API and the page say, and the gate."""

import numpy as np
import pytest

from tests.support.cli import tfarchive
from tests.support.fixtures_web import web_client
from tests.support.timed_runs import OPS, changed

pytestmark = pytest.mark.slow

NIGHTLY = {"series": "nightly"}
BUMP = [1] * 6 + [2, 2, 1, 1]
STAIRS = [1] * 5 + [2, 2] + [4] * 5
DRIFT = [1.05**n for n in range(12)]
BASES = {"step_time": 10_000, "peak_memory": 10**7, "zero_share": 0.2}


class Planted:
    """Writes a series' figures straight into the rollups, which is all that history reads."""

    def __init__(self, archive):
        self.archive, self.count = archive, 0

    def series(self, levels, metric="step_time"):
        self.count += 1
        name = f"s{self.count}"
        with self.archive.database.connect() as connection:
            connection.execute(
                """
                WITH added AS (
                    INSERT INTO runs (name, location, started_at)
                    SELECT %(name)s || '-' || n - 1, '', to_timestamp(1e9 + n)
                    FROM generate_subscripts(%(values)s::float8[], 1) AS n
                    RETURNING run_id, (%(values)s::float8[])[split_part(name, '-', 2)::int + 1] AS v
                ), tagged AS (
                    INSERT INTO run_tags (run_id, key, value)
                    SELECT run_id, 'series', %(name)s FROM added
                )
                INSERT INTO run_figures (run_id, metric, basis, value, samples, p25, p75)
                SELECT run_id, %(metric)s, 'a test', v, 20, v * 0.98, v * 1.02 FROM added
                """,
                {
                    "name": name,
                    "metric": metric,
                    "values": [float(BASES[metric] * x) for x in levels],
                },
            )
        return name

    def changes(self, levels, metric="step_time"):
        """Kind, place and the levels as multiples. Each change must be one that compare sees."""
        name, found = self.series(levels, metric), []
        for row in self.archive.sql("SELECT * FROM change_points WHERE series = %s", [name]):
            if metric != "zero_share":
                verdicts = self.archive.compare_runs(row["previous_run"], row["run"])
                worse = verdicts[0]["verdict"] in ("slower", "grown")
                better = verdicts[0]["verdict"] in ("faster", "shrunk")
                assert worse if row["after"] > row["before"] else better
            sides = (row[side] / BASES[metric] for side in ("before", "after"))
            found.append((row["kind"], int(row["run"].split("-")[1]), *sides))
        return sorted(found, key=lambda change: change[1])

    def doubts(self, levels):
        query = "SELECT kind FROM unconfirmed_changes WHERE series = %s"
        return self.archive.sql(query, [self.series(levels)]).column("kind")


@pytest.fixture
def planted(runs):
    return Planted(runs.archive)


@pytest.mark.parametrize("metric", BASES)
@pytest.mark.parametrize(
    ("levels", "expected"),
    [
        (BUMP, [("step", 6, 1, 2), ("step", 8, 2, 1)]),
        (STAIRS, [("step", 5, 1, 2), ("step", 7, 2, 4)]),
        (STAIRS[::-1], [("step", 5, 4, 2), ("step", 7, 2, 1)]),
        ([1] * 5 + [2] + [4] * 4, [("step", 5, 1, 2), ("step", 6, 2, 4)]),
        ([1] * 5 + [4] + [2] * 4, [("step", 5, 1, 4), ("step", 6, 4, 2)]),
        (DRIFT, [("drift", 11, 1, DRIFT[-1])]),
        (DRIFT[::-1], [("drift", 11, DRIFT[-1], 1)]),
        ([1] * 5 + [3] + [1] * 3, []),
        ([2] * 5 + [1, 2], []),
        ([1] * 7 + [1.5], [("step", 7, 1, 1.5)]),
        ([1, 1, 3, 3], [("step", 2, 1, 3)]),
        ([1, 2, 4], [("step", 1, 1, 2), ("step", 2, 2, 4)]),
        (
            [*DRIFT[:8], *(3 * level for level in DRIFT[:8])],
            [("drift", 7, 1, DRIFT[7]), ("step", 8, DRIFT[7], 3), ("drift", 15, 3, 3 * DRIFT[7])],
        ),
    ],
)
def test_each_shape_gets_its_true_answer(planted, metric, levels, expected):
    found = planted.changes(levels, metric)
    assert [change[:2] for change in found] == [change[:2] for change in expected]
    assert [change[2:] for change in found] == [pytest.approx(c[2:], rel=0.03) for c in expected]


def test_random_levels_are_found_at_their_first_runs_with_their_sizes(planted):
    random = np.random.default_rng(1)
    for _ in range(40):
        count = random.integers(1, 5)
        levels = np.cumprod(random.uniform(1.5, 3, count) ** random.choice([-1, 1], count))
        lengths = random.integers(2, 9, count) + 3 * (np.arange(count) == 0)
        values = np.repeat(levels, lengths) * random.lognormal(0, 0.02, lengths.sum())
        values[2] *= random.choice([0.3, 1, 3])
        found = planted.changes(values.tolist())
        assert [c[:2] for c in found] == [("step", place) for place in np.cumsum(lengths)[:-1]]
        assert [c[2] for c in found] == pytest.approx(levels[:-1], rel=0.05)
        assert [c[3] for c in found] == pytest.approx(levels[1:], rel=0.05)


def test_random_drifts_are_drifts_and_noise_is_nothing(planted):
    random = np.random.default_rng(2)
    for _ in range(15):
        slope = random.uniform(0.03, 0.07) * random.choice([-1, 1])
        rise = slope * np.arange(random.integers(12, 25))
        ramp = np.pad(rise, random.integers(0, 9, 2), "edge")
        found = planted.changes(np.exp(ramp + random.normal(0, 0.015, len(ramp))).tolist())
        [(kind, _, before, after)] = found
        assert (kind, after / before) == ("drift", pytest.approx(np.exp(rise[-1]), rel=0.12))
        noise = random.lognormal(0, random.uniform(0.01, 0.2), 30)
        assert planted.changes(noise.tolist()) == []


def test_a_long_series_has_its_changes_at_their_runs_despite_odd_nights_and_a_noisy_spell(planted):
    random = np.random.default_rng(3)
    for count in (130, 250, 1000):
        rise, bump = random.integers(10, 40), count - random.integers(10, 30)
        spell = (np.arange(count) - 50) // 40 == 0
        values = random.lognormal(0, np.where(spell, 0.12, 0.03))
        values[rise:] *= 1.3
        values[bump : bump + 2] *= 1.6
        values[[3, 45, count - 5]] *= 2
        values[-1] *= 1.5
        expected = [("step", place) for place in (rise, bump, bump + 2, count - 1)]
        assert [change[:2] for change in planted.changes(values.tolist())] == expected


def test_a_long_series_has_a_gentle_drift_about_where_it_is(planted):
    ramp = np.clip(np.arange(1000) - 400, 0, 200) * 0.002
    values = np.exp(ramp + np.random.default_rng(4).normal(0, 0.03, 1000))
    [(kind, place, before, after)] = planted.changes(values.tolist())
    assert (kind, place) == ("drift", pytest.approx(600, abs=30))
    assert after / before == pytest.approx(np.exp(0.4), rel=0.1)


def test_what_cannot_be_confirmed_is_in_doubt(planted):
    slight, restless = [1] * 6 + [1.13] * 6, [1, 1.6, 0.7, 1.3, 0.6, 1.9, 1.1, 0.8]
    assert (planted.changes(slight), planted.doubts(slight)) == ([], ["slight"])
    assert (planted.changes(restless), planted.doubts(restless)) == ([], ["not_judged"])
    assert planted.doubts([1] * 8) == planted.doubts([1, 1.01]) == []


@pytest.mark.parametrize(
    ("levels", "steps", "kinds", "said", "on_page"),
    [
        (BUMP, 6, ["step", "step"], "run6 (for 2 runs)", "(for 2 runs)"),
        (STAIRS, 6, ["step", "step"], "changed level at 2 runs", "20 ms"),
        (DRIFT, 6, ["drift"], "run0 to run11): drifted", ">drift</span>"),
        ([1, 1, 3, 3], 3, ["not_judged"], "): could not be judged", "could not be judged"),
        ([1, 1, 1], 3, ["not_judged"], "): could not be judged", "could not be judged"),
    ],
)
def test_the_command_the_api_and_the_page_agree(runs, levels, steps, kinds, said, on_page):
    runs.add_all([changed(level) for level in levels], tags=NIGHTLY, steps=steps, noise=0)
    shown = tfarchive("history", db=runs.url).stdout
    with web_client(runs.url) as client:
        rows, page = client.get("/api/history").json(), client.get("/history").text
    assert [row["kind"] for row in rows if row["kind"]] == kinds
    assert said in shown
    assert on_page in page
    assert "no change" not in (shown + page).lower()


def test_an_op_has_steps_and_drifts_of_its_own_that_compare_confirms(runs):
    both = zip(STAIRS, DRIFT, strict=True)
    names = runs.add_all([changed(norm=step, pool=drift) for step, drift in both], steps=6)
    found = runs.archive.sql("SELECT * FROM change_points WHERE metric = 'op_time'")
    assert sorted((c["op_name"], c["kind"], c["run"]) for c in found) == [
        ("norm", "step", names[5]),
        ("norm", "step", names[7]),
        ("pool", "drift", names[11]),
    ]
    for change in found:
        compared = runs.archive.compare_timings(change["previous_run"], change["run"])
        assert (change["op_name"], "slower") in [(c["op_name"], c["verdict"]) for c in compared]


@pytest.mark.parametrize("first", [1, 5, 7])
def test_a_light_op_counts_once_it_has_grown_by_a_hundredth_of_the_step(runs, first):
    nights = [changed(loss=4 if n >= first else 1, cast=9 if n == 3 else 1) for n in range(8)]
    names = runs.add_all(nights, steps=6)
    found = runs.archive.sql("SELECT op_name, run FROM change_points WHERE metric = 'op_time'")
    assert found.tuples == [("loss", names[first])]


@pytest.mark.parametrize("metric", ["step_time", "peak_memory"])
@pytest.mark.parametrize(
    ("window", "level"),
    [
        ([1] * 5 + [3] * 4, range(5, 9)),
        ([3] * 8 + [1] * 2, range(8, 10)),
        ([1, 1, 3, 3], range(2, 4)),
        ([1, 1, 9, 1], [0, 1, 3]),
        ([1, 1, 1, 1, 9], range(4)),
        ([1, 1, 1, 1, 3, 3, 1], [0, 1, 2, 3, 6]),
        ([1.04**n for n in range(10)], range(8, 10)),
    ],
)
def test_the_gate_goes_by_the_present_level(planted, metric, window, level):
    present = np.median([window[n] for n in level])
    for factor, verdict in ((1, "pass"), (1.3, "fail")):
        name = planted.series([*window, factor * present], metric)
        result = planted.archive.check(
            f"{name}-{len(window)}",
            baseline_tags={"series": name},
            parts=["step" if metric == "step_time" else "memory"],
        )
        [finding] = result.findings
        assert result.verdict == verdict
        assert finding["baseline_value"] == pytest.approx(present * BASES[metric])
        assert finding["level_runs"] == [f"{name}-{n}" for n in reversed(level)]


def test_an_op_has_a_present_level_of_its_own_and_the_output_names_it(runs):
    def add(level, size):
        memory = {"conv": 10**8, "loss": size * 10**6}
        return runs.add({**OPS, "loss": 60 * level}, tags=NIGHTLY, steps=6, memory=memory)

    for level, size in [(1, 5)] * 4 + [(4, 1)] * 3:
        add(level, size)

    def check(run):
        return tfarchive("check", run, "--baseline-tag", "series=nightly", db=runs.url)

    assert check(add(4, 1)).code == 0
    worse = check(add(8, 3))
    failures = [line for line in worse.stdout.splitlines() if " loss " in line]
    assert (worse.code, len(failures)) == (1, 2)
    assert "against 8 runs, run0 to run7." in worse.stdout
    assert all("Against 4 runs, run4 to run7." in line for line in failures)
