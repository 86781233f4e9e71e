"""The answers on dumps that real TensorFlow wrote."""

import pytest

from tests.support.queries import rows_of


def origins(archive, run, baseline=None, columns="verdict, op_name, step"):
    names = columns.split(", ")
    return [tuple(row[n] for n in names) for row in archive.nonfinite_origins(run, baseline)]


@pytest.mark.parametrize("baseline", [None, "train_healthy", "train_shifted", "mode_no_tensor"])
def test_the_log_ranks_first_with_or_without_a_baseline(samples, baseline):
    first = samples.nonfinite_origins("train_broken", baseline)[0]
    assert (first["rank"], first["verdict"], first["is_certain"]) == (1, "fault", True)
    assert (first["op_type"], first["step"], first["seq"]) == ("Log", 8, 362)
    assert (first["file"], first["line"]) == ("/src/train/train.py", 38)
    assert (first["kinds"], first["neg_inf_count"], first["element_count"]) == (["-inf"], 1, 12)


def test_the_gradient_of_a_faulty_op_is_no_second_fault(samples):
    [cause] = samples.why("train_broken").faults
    assert (cause.op_type, cause.variables_reached) == ("Log", 2)
    assert cause.reason.endswith("Its gradient is not finite either, and reaches 2 variables.")
    assert samples.recurring_faults(run="train_broken").column("op_type") == ["Log"]


@pytest.mark.parametrize("run", ["train_broken", "train_healthy", "train_shifted"])
def test_the_mask_is_harmless_even_once_nan_passes_through_it(samples, run):
    [mask] = samples.why(run).harmless
    assert (mask.op_name, mask.occurrences) == ("mask", 20)
    assert mask.spread[-1].op_type == "Softmax"
    assert bool(samples.why(run).faults) is (run == "train_broken")


@pytest.mark.parametrize(
    ("baseline", "log", "mask"),
    [
        (None, (None, None), (None, False)),
        ("train_shifted", (False, True), (True, False)),
        ("train_broken", (True, False), (True, False)),
        ("mode_no_tensor", (None, None), (None, False)),
        ("rm_fast", (None, None), (None, False)),
    ],
)
def test_a_baseline_tells_new_from_old_and_excuses_nothing(samples, baseline, log, mask):
    found = origins(
        samples, "train_broken", baseline, "op_name, verdict, in_baseline, is_new_fault"
    )
    assert found[0] == ("Log", "fault", *log)
    assert found[-1] == ("mask", "harmless", *mask)


def test_the_evidence_shows_the_zero_that_the_log_took(samples):
    cause = samples.why("train_broken").faults[0]
    [taken] = cause.inputs
    assert (taken.tensor, taken.is_nonfinite, taken.zero_count) == ("Softmax_1:0", False, 1)
    assert [(hop.op_name, hop.kinds) for hop in cause.spread[:2]] == [
        ("Log", ["-inf"]),
        ("mul", ["NaN"]),
    ]
    zeros = [(each.step, each.zero_count) for each in cause.lead_up if each.role == "input"]
    assert zeros == [(4, 0), (5, 0), (6, 0), (7, 0), (8, 1)]


@pytest.mark.parametrize("run", ["loop_gradient", "tf24_loop_gradient"])
def test_a_gradient_inside_a_branch_is_the_only_origin_and_names_its_forward_line(samples, run):
    columns = "verdict, is_certain, op_type, line, forward_op_name, forward_line"
    assert origins(samples, run, None, columns) == [("fault", True, "SqrtGrad", 24, "Sqrt", 14)]


def test_a_function_inside_a_loop_is_blamed_and_not_the_loops_arguments(samples):
    assert origins(samples, "control_flow", None, "graph, op_name, step") == [("inner", "Log", 1)]


def test_the_faulty_replica_is_named(samples):
    [(name, step, device)] = origins(samples, "mirrored", None, "op_name, step, device")
    assert (name, step, device[-5:]) == ("replica_1/Log", 2, "CPU:1")


@pytest.mark.parametrize("run", ["parallel", "parallel_session"])
def test_parallel_branches_give_four_origins_and_none_of_their_consumers(samples, run):
    assert origins(samples, run, None, "verdict, is_certain, op_name, occurrences") == [
        ("fault", True, name, 10) for name in ("Log", "Log_1", "Log_2", "Log_3")
    ]


def test_a_sessions_unconsumed_op_is_its_result(samples):
    assert origins(samples, "session_v1") == [("fault", "Log", 3)]


def test_after_a_ring_overflow_the_first_bad_call_is_the_earliest_seen(samples):
    [cause] = samples.why("ring_overflow").faults
    assert (cause.is_certain, cause.cause, cause.step) == (False, "lost", 9)
    assert "train_step" in cause.op_name
    assert cause.reason.startswith("Earliest seen")


@pytest.mark.parametrize(
    "run",
    [
        *("mode_curt_health", "mode_concise_health", "mode_full_health", "mode_full_tensor"),
        *("tf22_concise_health", "tf24_full_health"),
    ],
)
def test_every_mode_that_holds_health_gives_the_same_answer(samples, run):
    assert origins(samples, run, None, "verdict, op_name, step, is_certain") == [
        ("fault", "Log", 1, True),
        ("fault", "RealDiv", None, False),  # Its inputs are constants, which go unrecorded.
    ]


@pytest.mark.parametrize("run", ["mode_no_tensor", "mode_shape", "killed_ring", "rm_fast"])
def test_a_run_without_health_is_unknown_and_says_why(samples, run):
    diagnosis = samples.why(run)
    assert (diagnosis.verdict, diagnosis.origins) == ("unknown", ())
    assert diagnosis.blind_spots
    assert rows_of(samples, f"SELECT faults FROM run_faults WHERE run = '{run}'") == [(None,)]


def test_a_failed_numeric_check_is_a_fault(samples):
    assert ("checked", "Log", "check") in origins(
        samples, "awkward_calls", None, "graph, op_name, fate"
    )


def test_a_keras_layer_that_divides_by_zero_is_found_on_its_own_line(samples):
    [cause] = samples.why("keras_fault").faults
    assert (cause.op_name, cause.step) == ("sequential/unit_length/truediv", 3)
    assert (cause.is_certain, cause.fate) == (True, "variable")
    assert cause.code.startswith("return x / length")


def test_eager_ops_are_followed_by_tensor_id_and_through_unrecorded_variable_reads(samples):
    columns = "verdict, is_certain, op_name, step, forward_line"
    assert origins(samples, "eager_fault", None, columns) == [
        ("fault", True, "SqrtGrad", 4, 17),
        ("harmless", True, "Log", 0, None),
    ]


def test_overflows_that_loss_scaling_skips_rank_below_a_later_real_one(samples):
    assert origins(samples, "float16_fault") == [
        ("fault", "Exp", 6),
        ("harmless", "gradient_tape/mul_1", 0),
    ]


def test_faults_recur_across_modes_and_versions_and_masks_are_none(samples):
    [row] = samples.recurring_faults(run="mode_full_health", op_type="log")
    assert {"mode_curt_health", "tf22_concise_health"} <= set(row["run_names"])
    assert row["runs"] == len(row["run_names"])
    assert row["first_seen"] < row["last_seen"]
    assert not samples.recurring_faults(run="train_healthy")
