"""A model that grew is not blamed on the machine."""

from tests.support.timed_runs import alarms, figures

# Microseconds of a Keras model's heaviest ops, with a layer 64 and then 2,048 wide.
NARROW = {"forward": 104, "gradient": 63, "back": 12, "head": 11, "bias": 13}
WIDE = {"forward": 2360, "gradient": 2795, "back": 606, "head": 65, "bias": 13}


def test_ops_that_slowed_by_very_different_factors_are_named(runs):
    baseline, run = runs.add_all([NARROW, WIDE])
    assert figures(runs.archive, baseline, run)["run_wide_shift"]["verdict"] == "unchanged"
    assert list(alarms(runs.archive, baseline, run)) == ["gradient", "forward", "back", "head"]


def test_a_far_slower_machine_is_still_one_shift(runs):
    baseline, run = runs.add_all([NARROW, {name: 20 * time for name, time in NARROW.items()}])
    assert figures(runs.archive, baseline, run)["run_wide_shift"]["verdict"] == "slower"
    assert alarms(runs.archive, baseline, run) == {}
