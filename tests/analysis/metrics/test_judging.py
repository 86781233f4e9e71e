"""compare, check, history and why, on logged metrics."""

import time
from math import inf, nan

import numpy as np
import pytest

from archive.analysis.compare.thresholds import Thresholds
from archive.analysis.faults.report import why_report
from archive.errors import UsageError
from tests.support.cli import tfarchive
from tests.support.event_logs import (
    START,
    event,
    of_plugin,
    simple_scalar,
    write_events,
    write_training,
)

NIGHTLY = {"series": "nightly"}


class Nights:
    """Adds trainings to a series, a day apart."""

    def __init__(self, runs):
        self.archive, self.url, self.folder, self.count = runs.archive, runs.url, runs.folder, 0

    def add(self, *nights):
        """A night is a last loss, a curve, or the arguments of write_training."""
        folders = []
        for night in nights:
            if not isinstance(night, dict):
                night = {"losses": night if isinstance(night, list) else [2.0, 1.5, night]}
            self.count += 1
            start = START + 86_400 * self.count
            folders.append(write_training(self.folder / f"n{self.count:02}", start, **night))
        self.archive.ingest(*folders, tags=NIGHTLY)
        return [folder.name for folder in folders]

    def check(self, run, baseline=None, **how):
        tags = None if baseline else NIGHTLY
        return self.archive.check(run, baseline, baseline_tags=tags, parts="metrics", **how)

    def failing(self, names):
        return [name for name in names if self.check(name).verdict == "fail"]

    def said(self, *arguments):
        return " ".join(tfarchive(*arguments, db=self.url).stdout.split())


@pytest.fixture
def nights(runs):
    return Nights(runs)


@pytest.mark.parametrize(
    ("direction", "names"),
    [
        ("lower", "loss epoch_loss Loss/train valLoss dice_loss epoch_mean_absolute_error rmse"),
        ("lower", "perplexity eval/wer epoch_sparse_categorical_crossentropy loss_3d logloss"),
        ("higher", "accuracy losses/acc top5_accuracy epoch_auc_1 mAP epoch_mean_io_u rouge1"),
        ("lower", "epoch_kl_divergence epoch_poisson bce false_positive_rate neg_log_likelihood"),
        ("higher", "dice_coef epoch_cosine_similarity AP50 top5 ep_rew_mean log_likelihood"),
        (None, "kl_loss mixed_precision entropy_coef"),
        (None, "loss_scale epoch_learning_rate reward_std d_loss policy_loss global_step/sec"),
        (None, "heatmap accumulated terror grad_norm loss_weight"),
    ],
)
def test_the_usual_names_have_a_direction(recorded, direction, names):
    found = recorded.sql("SELECT n, _usual_direction(n) FROM unnest(%s::text[]) n", [names.split()])
    assert dict(found.tuples) == dict.fromkeys(names.split(), direction)


def test_a_pass_names_the_metrics_that_have_no_direction(nights):
    metrics = {"coverage": [0.9, 0.9, 0.3], "learning_rate": [0.1] * 3}
    baseline, run = nights.add(*[{"metrics": metrics}] * 2)
    [finding] = nights.check(run, baseline).findings
    assert finding["detail"].endswith("or --higher-is-better: train/epoch_coverage.")


def test_compare_tells_of_nan_that_the_run_gets_over(nights):
    sound, spoilt = nights.add([4, 3, 2, 1], [4, nan, nan, 1])
    [row] = nights.archive.compare_metrics(sound, spoilt)
    assert (row["verdict"], row["identical_until"], row["parted_step"]) == ("worse", 0, 1)
    assert "passes through inf or NaN" in nights.said("compare", sound, spoilt, "--metrics")


@pytest.mark.parametrize("length", [4, 400])
def test_a_training_that_was_rolled_back_is_judged_by_its_last_attempt(runs, length):
    good = [2 - n / length / 2 for n in range(2 * length)]
    write_training(runs.folder / "run", losses=[*good[:length], *[1e9] * length, 1e30, nan])
    resumed = {"losses": good[length:-1], "first_epoch": length}
    runs.archive.ingest(
        write_training(runs.folder / "run", START + 10 * 2 * length + 60, **resumed)
    )

    [found] = runs.archive.metric_summary("run")
    assert (found["points"], found["last_step"]) == (2 * length - 1, 2 * length - 2)
    assert (found["max_value"], found["nonfinite_points"]) == (2, 0)
    assert not runs.archive.findings("run")
    points = runs.archive.metrics("run", "loss")
    assert points.column("is_abandoned") == [False] * (2 * length - 1) + [True] * 3
    assert "abandoned 3 of these points" in points.notices[0]
    assert runs.archive.verify().is_sound


def test_a_rollback_abandons_validation_that_has_not_been_logged_again(runs):
    write_training(runs.folder / "run", losses=[4, 3, nan, nan], val_losses=[5, 4, nan, nan])
    runs.archive.ingest(write_training(runs.folder / "run", START + 100, [2], first_epoch=2))
    assert runs.archive.show("run")["last_loss"] == 4
    assert not runs.archive.findings("run")


def test_evaluating_an_old_checkpoint_again_abandons_nothing(runs):
    write_training(runs.folder / "run", losses=[5, 4, 3, 2, 1], val_losses=[5, 4, 3, 2, nan])
    runs.archive.ingest(write_training(runs.folder / "run", START + 100, [], [7, 6], first_epoch=1))
    found = runs.archive.metric_summary("run")[0]
    assert (found["points"], found["max_value"], found["first_nonfinite_step"]) == (5, 7, 4)


def test_the_limit_follows_the_scatter_and_a_bad_night_does_not_widen_it(nights):
    names = nights.add(0.5, 0.505, 0.495, 0.51, 0.49, 0.5, 0.65, 0.503, nan, 0.497, 0.6, 0.51)
    assert nights.failing(names) == ["n07", "n09", "n11"]
    [finding] = nights.check("n11").findings
    assert (finding["metric"], finding["baseline_value"]) == ("train/epoch_loss", 0.5)
    assert not {"n07", "n09"} & set(finding["level_runs"])


@pytest.mark.parametrize(
    "losses", [(0.56, 0.645, 0.566, 2.3, 2.0), (1, 1.02, 0.98, 1.01, 1.25, 0.99, 1.03, 0.97, 1.24)]
)
def test_a_bad_night_does_not_excuse_the_next_one(nights, losses):
    assert nights.check(nights.add(*losses)[-1]).verdict == "fail"


def test_a_restless_series_explains_more(nights):
    assert nights.failing(nights.add(0.5, 0.42, 0.57, 0.45, 0.6, 0.52, 0.7, 1.9)) == ["n08"]


def test_a_level_that_lasted_is_the_baseline_but_nan_never_is(nights):
    names = nights.add(1, 1.01, 0.5, 0.505, 1, 1.01, 1, nan, nan, nan, 1)
    assert nights.failing(names) == ["n05", "n06", "n08", "n09", "n10"]


def test_of_two_unlike_baselines_the_better_counts(nights):
    assert nights.failing(nights.add(0.5, 1.2, 1.25)) == ["n02", "n03"]


def test_one_baseline_takes_a_large_change_unless_told(nights):
    nights.add(0.5, 0.6, 0.75, 1e20)
    assert [nights.check(run, "n01").verdict for run in ("n02", "n03")] == ["pass", "fail"]
    assert "the limit is 0.7." in nights.check("n02", "n01").findings[0]["detail"]
    assert nights.check("n04", "n01").findings[0]["detail"].startswith("Diverged")
    assert "FAIL" in nights.said("check", "n02", "--baseline", "n01", "--min-metric-change", "10%")
    strict = Thresholds(min_metric_change=0.1)
    assert nights.check("n02", "n01", thresholds=strict).verdict == "fail"
    assert nights.check("n02", "n01").verdict == "pass"
    assert nights.check("n03", "n01", accept="loss").verdict == "pass"


def test_runs_of_different_lengths_meet_where_the_shorter_ends(nights):
    usual = [4.0, 2.0, 1.0, 0.5]
    nights.add(usual, usual[:2], [*usual, 0.2], [*usual, 3.0], [*usual, nan])
    verdicts = [nights.check(f"n0{n}", "n01").verdict for n in (2, 3, 4, 5)]
    assert verdicts == ["pass", "pass", "fail", "fail"]
    assert "goes on to 3" in nights.check("n02", "n01").findings[0]["detail"]
    rows = [nights.archive.compare_metrics("n01", f"n0{n}")[0] for n in (2, 3, 5)]
    assert [(row["step"], row["run_value"], row["verdict"]) for row in rows] == [
        *((1, 2, "unchanged"), (3, 0.5, "unchanged"), (3, 0.5, "worse"))
    ]
    assert rows[2]["parted_step"] == 4


def test_a_night_that_broke_off_is_news_but_early_stopping_is_not(nights):
    usual = [4.0, 2.0, 1.0, 0.51, 0.5]
    nights.add(usual, usual, usual[:4], usual, usual[:2], usual[:2], usual[:2])
    nights.archive.check_new()
    rows = list(reversed(nights.archive.check_results()))[1:]
    assert [(row["summary"], row["is_repeat"]) for row in rows] == [
        *[("pass", False)] * 3,
        *(("ended early", False), ("ended early", True), ("pass", False)),
    ]
    assert "0.5 > 2 (4.0x): Ended early at epoch 1 (the baseline goes on to 4)" in rows[3]["detail"]
    assert nights.check("n05").verdict == "pass"  # Against chosen runs, it may be a short trial.


def test_a_night_that_died_in_its_first_epoch_is_news(nights):
    model = {"class_name": "Sequential"}
    nights.add(*({"losses": losses, "model": model} for losses in ([2, 1], [], [2, 1])))
    [news] = nights.archive.check_new().news
    assert (news.result.run, news.stored["summary"]) == ("n02", "ended early")
    assert news.stored["detail"] == "Ended early: the training began, and logged no metrics."
    assert "FAIL" in nights.said("check", "n02")


@pytest.mark.parametrize(("last", "verdict"), [(5e9, "fail"), (9, "too_little_evidence")])
def test_a_first_run_fails_if_its_loss_has_grown_a_thousandfold(nights, last, verdict):
    nights.add([2, 1, last])
    assert nights.archive.check_new().rows.column("verdict") == [verdict]


def test_a_night_in_a_long_pause_has_not_ended_early(nights):
    usual, now = [4.0, 2.0, 1.0, 0.5], time.time()
    for name, start, epochs in (("a", 9000, 4), ("b", 8000, 4), ("died", 7000, 2), ("live", 60, 2)):
        write_training(nights.folder / name, now - start, usual[:epochs], epoch_seconds=1)
    nights.archive.ingest(nights.folder)
    checks = nights.archive.check_new()
    assert ([each.result.run for each in checks.news], checks.unfinished) == (["died"], ("live",))
    assert nights.archive.check("live").verdict == "pass"

    write_training(nights.folder / "live", now - 60, usual, epoch_seconds=1)
    nights.archive.ingest(nights.folder)
    assert nights.archive.check_new().rows.column("verdict") == ["pass"]


def test_a_noisy_curve_is_judged_by_its_tail_and_by_a_last_leap(nights):
    random = np.random.default_rng(0)
    usual, again, worse = (list(level * random.lognormal(0, 0.4, 400)) for level in (1, 1, 2))
    nights.add([*usual, 0.7], [*again, 1.8], [*worse, 1.0], [*again, 500])
    assert [nights.check(f"n0{n}", "n01").verdict for n in (2, 3, 4)] == ["pass", "fail", "fail"]
    assert "median of its last 80" in nights.check("n03", "n01").findings[0]["detail"]


@pytest.mark.parametrize(
    ("name", "curve", "alike", "worse"),
    [
        ("accuracy", [0.5, 1.0], 0.99, 0.9),
        ("accuracy", [50, 99], 98.5, 90),
        ("reward", [-200, -10], -20, -150),
        ("elbo_loss", [5, -0.01], 0.02, 4),
        ("error", [0.5, 0], 0.01, 0.4),
    ],
)
def test_shares_and_values_around_zero_have_a_scale_of_their_own(nights, name, curve, alike, worse):
    nights.add(*({"metrics": {name: [curve[0], last]}} for last in (curve[1], alike, worse)))
    assert [nights.check(run, "n01").verdict for run in ("n02", "n03")] == ["pass", "fail"]


def test_a_direction_can_be_given(nights):
    nights.add(*({"losses": [], "metrics": {"val_margin": [1, last]}} for last in (8, 2)))
    check = ["check", "n02", "--baseline", "n01"]
    assert "--higher-is-better" in nights.said(*check)
    assert "FAIL" in nights.said(*check, "--higher-is-better", "val_margin")
    assert "PASS" in nights.said(*check, "--lower-is-better", "*marg*")
    assert "magrin The run has no such metric" in nights.said(*check, "--lower-is-better", "magrin")
    given = [Thresholds(), Thresholds(higher_is_better="margin")]
    verdicts = [nights.archive.compare_metrics("n01", "n02", each)[0]["verdict"] for each in given]
    assert verdicts == ["changed", "worse"]


def test_inf_in_another_metric_fails_only_if_it_is_new(nights):
    names = nights.add(*({"metrics": {"grad_norm": [first, 1, 1]}} for first in (1, inf, inf)))
    assert nights.failing(names) == ["n02"]
    assert nights.archive.why("n02").verdict == "unknown"


def test_a_run_that_lost_its_metrics_does_not_pass_them(nights, runs):
    nights.add({"val_losses": [2, 1, 1]}, {})
    assert nights.check(runs.add(), "n01").verdict == "too_little_evidence"
    outcomes = {row["metric"]: row["outcome"] for row in nights.check("n02", "n01").findings}
    assert outcomes == {"train/epoch_loss": "pass", "validation/epoch_loss": "not_judged"}


def test_compare_says_where_the_curves_part_and_which_parameters_differ(nights):
    nights.add(
        {"losses": [4, 2, 1, 0.5, 0.25], "params": {"lr": 0.001, "batch": 32, "depth": 2}},
        {"losses": [4, 2, 1.01, 1, 1], "params": {"lr": 0.100000123, "batch": 32.0, "depth": 2}},
    )
    said = nights.said("compare", "n01", "n02", "--metrics")
    assert "train/epoch_loss is worse: 0.25 > 1 (4.0x) at epoch 4." in said
    assert "identical up to epoch 1, and part at epoch 3. Parameters: lr 0.001 > 0.1." in said
    assert "context Changed: lr 0.001 > 0.1." in nights.said("compare", "n01", "n02")
    assert "The curves are identical" in nights.said("compare", "n01", "n01")


def test_curves_that_share_no_step_are_still_compared(nights):
    for name, steps, loss in (("a", (3, 10, 19), 1), ("b", (4, 12, 21), 3), ("c", (50, 60), 1)):
        events = [simple_scalar("loss", step, loss, START + step) for step in steps]
        nights.archive.ingest(write_events(nights.folder / name, START + ord(name), events).parent)
    rows = [nights.archive.compare_metrics("a", run)[0] for run in "bc"]
    assert [(row["step"], row["verdict"]) for row in rows] == [(19, "worse"), (None, "unknown")]


def test_history_tells_odd_runs_and_new_levels_with_their_parameters(nights):
    losses = [0.5, 0.51, 0.49, 0.5, 2.0, 0.51, 0.5, nan, 0.49, 0.3, 0.31, 0.3, 0.29]
    nights.add(
        *(
            {"losses": [3, loss], "params": {"rate": 0.1 if n == 4 else 0.001, "wide": n >= 9}}
            for n, loss in enumerate(losses)
        )
    )
    [trend] = nights.archive.history(metrics="loss").trends
    assert [(c.kind, c.run, c.changed_there) for c in trend.changes] == [
        ("odd", "n05", ("rate 0.001 > 0.1",)),
        ("odd", "n08", ()),
        ("step", "n10", ("wide false > true",)),
    ]
    assert "only in n05 train/epoch_loss 0.5 > 2 (4.0x) changed there rate" in nights.said(
        "history"
    )
    with pytest.raises(UsageError, match=r"'los' is not a metric.*train/epoch_loss"):
        nights.archive.history(metrics="los")


def test_history_tells_odd_runs_that_come_close_together(nights):
    nights.add(0.29, 0.25, 0.29, 0.34, 0.29, 0.26, 0.7, 0.3, 0.72, 0.3)
    [trend] = nights.archive.history(metrics="loss").trends
    assert [(c.kind, c.run) for c in trend.changes] == [("odd", "n07"), ("odd", "n09")]


def test_a_replaced_optimiser_is_one_change(nights):
    def model(kind, **settings):
        return {"compile_config": {"optimizer": {"class_name": kind, "config": settings}}}

    nights.add(
        {"model": model("Adam", beta_1=0.9, clipnorm=1)},
        {"model": model("SGD", momentum=0.5, clipnorm=2)},
        {"model": model("SGD", momentum=0.5, clipnorm=2, nesterov=True)},
    )
    query = "SELECT summary FROM compare_context(%s, %s)"
    changes = [
        nights.archive.sql(query, [f"n0{n}", f"n0{n + 1}"]).column("summary") for n in (1, 2)
    ]
    assert changes == [
        ["optimizer Adam > SGD", "optimizer.clipnorm 1 > 2"],
        ["optimizer.nesterov (none) > true"],
    ]


def test_a_loss_that_went_nan_is_a_fault_without_a_dump(nights):
    nights.add(
        {"params": {"lr": 0.01}},
        {"losses": [2, 90, nan, nan], "val_losses": [2, 80, nan, nan], "params": {"lr": 5}},
        {"val_losses": [2, nan, 1]},
    )
    archive = nights.archive
    assert archive.runs(health="fault").column("run") == ["n03", "n02"]
    lines = {line.label: line.text for line in why_report(archive.why("n02", "n01"))}
    assert lines["fault"] == "train/epoch_loss is NaN."
    assert lines["when"] == "epoch 2, counting from 0"
    assert (lines["loss"], lines["changed"]) == ("2 > 90 > NaN", "lr 0.01 > 5")
    assert "tfarchive record" in lines["try"]
    assert "finite train/epoch_loss, which ends at 0.5" in nights.said("why", "n03")
    assert "NaN at epoch 2" in archive.nonfinite_origins("n02").notices[0]
    faults = {row["metric"]: row["run_names"] for row in archive.recurring_faults()}
    assert faults == {"train/epoch_loss": ["n02"], "validation/epoch_loss": ["n03"]}
    assert archive.check("n02", "n01", parts="health").verdict == "fail"
    assert archive.check("n02", baseline_tags={"no": "such"}).verdict == "fail"


def test_a_finite_loss_has_diverged_if_it_exploded_or_is_beyond_all_reason(nights):
    courses = ([2, 90, 1e6, 1e9], [2e21, 9e20, 5e20], [9e10, 4e10, 1e10], [2, 1e6, 3, 1])
    nights.add(*({"losses": each, "val_losses": each} for each in courses))
    query = "SELECT name, kind FROM runs, findings(name) ORDER BY name"
    assert nights.archive.sql(query).tuples == [("n01", "diverged"), ("n02", "diverged")]


def test_no_value_is_too_large_or_too_small_to_judge(nights):
    random = np.random.default_rng(0)
    extremes = [0, 5e-324, -1e-300, 1e-200, 1, -3, 1.7e308, -1.7e308, inf, nan]
    for night in range(6):
        events = [
            event(step, START, of_plugin(name, "scalars", {"dtype": 2, "double_val": [value]}))
            for name in ("loss", "accuracy", "other")
            for step, value in enumerate(random.choice(extremes[: 10 - night], 60))
        ]
        path = write_events(nights.folder / f"x{night}", START + 86_400 * night, events)
        nights.archive.ingest(path.parent, tags=NIGHTLY)
    assert nights.failing([f"x{night}" for night in range(6)])[:2] == ["x0", "x1"]
    for night in range(5):
        assert "loss" in nights.said("compare", f"x{night}", f"x{night + 1}", "--metrics")
    assert "accuracy" in nights.said("history")


def test_pruned_runs_are_judged_alike(nights):
    nights.add(*([2 / (1 + step / pace) for step in range(600)] for pace in (10, 100)))
    before = nights.archive.compare_metrics("n01", "n02")[0]
    nights.archive.prune("n01", "n02")
    after = nights.archive.compare_metrics("n01", "n02")[0]
    assert before["verdict"] == after["verdict"] == "worse"
    assert before["run_value"] == after["run_value"]
