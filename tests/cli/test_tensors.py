import numpy as np
import pytest

from archive import Archive, UsageError
from tests.support.cli import tfarchive
from tests.support.dumps import Dump
from tests.support.samples import sample


@pytest.fixture
def tensors(samples_url):
    return lambda *arguments, **how: tfarchive("tensors", *arguments, db=samples_url, **how)


@pytest.fixture
def listed(tensors):
    return lambda *arguments: tensors(*arguments, "--format", "json").json


def test_the_faulty_tensor_is_found_by_op_and_step(tensors, listed):
    [tensor] = listed("train_broken", "--op", "Log:0", "--step", 8)
    assert (tensor["seq"], tensor["line"], tensor["is_nonfinite"]) == (362, 38, True)
    table = tensors("train_broken", "--op", "Log", "--step", "7..8", terminal=80).stdout
    before, after = table.splitlines()[2:]
    assert "finite" in before
    assert "-inf" in after
    assert after.endswith("train.py:38")


def test_a_step_of_validation_does_not_pass_for_one_of_training(db_url, tmp_path):
    dump = Dump(tmp_path / "fit")
    train, validate = dump.graph("train"), dump.graph("validate")
    for graph, nan in [(train, 0), (train, 0), (train, 1), (validate, 1)]:
        dump.trace(graph, "MatMul", nan=nan)
        dump.call(graph, nan=nan)
    tfarchive("ingest", dump.write(), db=db_url)

    listing = tfarchive("tensors", "fit", "--nonfinite", "--limit", 1, db=db_url)
    assert listing.stdout.splitlines()[2].split()[:4] == ["0", "3", "MatMul:0", "validate"]
    assert "counts its own steps" in listing.stderr
    verdict = [line.strip() for line in tfarchive("show", "fit", db=db_url).stdout.splitlines()]
    assert verdict[1].endswith("checked tensors")
    assert verdict[2:4] == ["step 2 of train", "step 0 of validate"]


@pytest.mark.parametrize("steps", [range(1, 3), [1, 2], (1, 2, 3)])
def test_steps_that_are_no_number_or_pair_are_refused(samples_url, steps):
    with Archive(samples_url) as archive, pytest.raises(UsageError, match="first, last"):
        archive.tensors("train_broken", step=steps)


def test_filters_narrow_the_list(listed):
    on_second = listed("mirrored", "--device", "cpu:1", "--nonfinite", "--type", "Log")
    assert (on_second[0]["op_name"], on_second[0]["step"]) == ("replica_1/Log", 2)
    assert listed("mirrored", "--device", "/cpu:0", "--op", "replica_1/Log") == []
    names = {t["op_name"] for t in listed("mode_full_tensor", "--op", "Top*2*")}
    assert names == {"TopKV2", "TopKV2/k"}
    assert {t["kind"] for t in listed("mode_full_health", "--kind", "eager")} == {"eager"}


@pytest.mark.parametrize("filters", [[], ["--nonfinite"], ["--op", "Log"], ["--step", "8.."]])
def test_a_limit_keeps_the_order_and_counts_the_rest(tensors, listed, filters):
    everything = listed("train_broken", *filters)
    result = tensors("train_broken", *filters, "--limit", 3, "--format", "json")
    assert result.json == everything[:3]
    assert f"{len(everything) - 3:,} more rows hidden" in result.stderr


@pytest.mark.parametrize("filters", [{}, {"nonfinite": True}, {"op": "Log"}, {"step": (3, None)}])
def test_pages_of_tensors_join_up_to_the_whole_list(samples_url, filters):
    with Archive(samples_url) as archive:
        whole = archive.tensors("train_broken", **filters).tuples
        size = len(whole) // 7 + 1
        pages = [
            archive.tensors("train_broken", limit=size, offset=offset, **filters).tuples
            for offset in range(0, len(whole), size)
        ]

    assert len(pages) > 3
    assert [row for page in pages for row in page] == list(whole)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["rm_fast"], "has no recorded tensors"),
        (["train_broken", "--op", "Lgo"], "did you mean 'Log'"),
        (["train_broken", "--device", "GPU"], "CPU:0"),
        (["train_broken", "--op", "Log", "--step", 99], "steps 0 to 19"),
        (["mode_full_health", "--op", "TopKV2/k"], "none of its outputs was recorded"),
        (["mode_no_tensor", "--nonfinite"], "was not recorded"),
        (["mode_shape", "--nonfinite"], "FULL_HEALTH"),
        (["keras_fit", "--nonfinite"], "No inf or NaN among the checked"),
    ],
)
def test_an_empty_list_says_why(tensors, arguments, message):
    result = tensors(*arguments)
    assert (result.code, result.stdout) == (0, "")
    assert message in result.stderr


def test_a_value_is_printed_and_saved(tensors, listed, tmp_path):
    log = ["mode_full_tensor", "--op", "Log", "--step", 1]
    assert "-inf," in tensors(*log, "--value").stdout
    assert listed(*log, "--value")[0]["value"][0] == ["-Infinity", "NaN"]
    assert tensors(*log, "--save", tmp_path / "log").code == 0
    wanted = [[-np.inf, np.nan], [np.log(0.5), np.log(2)]]
    np.testing.assert_allclose(np.load(tmp_path / "log"), wanted, rtol=1e-6)


def test_every_dtype_can_be_printed(tensors, listed):
    values = {t["op_name"]: t["value"] for t in listed("dtypes_full_tensor", "--value")}
    assert values["uint64"] == [0, 1, 2**64 - 1]
    assert values["bfloat16"] == [1.5, -2.0, 0.0, "Infinity", "-Infinity", "NaN"]
    assert values["complex64"][0] == {"real": 1, "imag": 2}
    assert values["string"][2:4] == ["nul\0inside", "\\xff\\xfe"]
    assert r"b'end\x00'" in tensors("dtypes_full_tensor", "--value", "--limit", 0).stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["mode_full_tensor", "--op", "Log"], "3 match"),
        (["mode_full_tensor", "--op", "absent"], "No tensor"),
        (["mode_full_health", "--op", "Log", "--step", 1], "FULL_TENSOR"),
    ],
)
def test_nothing_is_saved_unless_one_value_is_there(tensors, tmp_path, arguments, message):
    result = tensors(*arguments, "--save", tmp_path / "x.npy")
    assert (result.code, message in result.stderr) == (2, True)
    assert not (tmp_path / "x.npy").exists()


def test_a_value_that_was_left_out_says_so_and_keeps_its_statistics(db_url):
    with Archive(db_url) as archive:
        archive.ingest(sample("mode_full_tensor"), max_value_bytes=8)
        tensor = archive.tensors("latest", op="MatMul", step=0)[0]
    assert (tensor["is_value_kept"], tensor["value_bytes"], tensor["mean"]) == (False, 16, 2.5)
    assert "left out" in tfarchive("tensors", "latest", "--value", db=db_url).stdout
