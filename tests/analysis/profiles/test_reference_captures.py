"""Real captures against the figures of XProf and TensorBoard."""

import pytest

from archive import Archive
from tests.support.cli import tfarchive
from tests.support.profiles import read_file
from tests.support.samples import public

T4 = "t4_keras/20231107-182425"
LOGS = "../samples/keras_logs/"
NIGHT = f"{LOGS}nightly/ranker/2026-12-"


@pytest.mark.parametrize(
    ("folder", "kernel_us", "peak_bytes", "ops"),
    [
        (T4, 9309, 160_844_544, {
            "%/conv2d_11/%BackpropFilter": 733,
            "%/conv2d_11/%BackpropInput": 664,
            "sequential_2/conv2d_10/Conv2D": 658,
        }),
        ("v100_bert", 29_691, 6_210_111_488, {}),
        ("amd_jax_attention", 12_134, 663_228_416, {
            "%fused_attn_backward_ffi": 4646,
            "%fused_attn_forward_ffi": 2096,
            "jit(loss_fn)/jvp(%/dot_general": 1936,
        }),
        ("amd_jax_conv", 28_137, 1_732_169_984, {"%/conv_general_dilated": 26_876}),
        ("tpu_jax", 315_117_900, 21_492_671_104, {"copy-done.4": 77_773_216}),
        (f"{NIGHT}01", None, 6_029_312, {}),
        (f"{NIGHT}05", None, 21_233_664, {}),
    ],
)  # fmt: skip
def test_kernels_ops_and_peaks(store, folder, kernel_us, peak_bytes, ops):
    run = store(*read_file(next(public(folder).rglob("*.xplane.pb"))))
    totals = run.one("sum(kernel_us), max(peak_bytes)", "profile_summary")
    assert totals == (kernel_us and pytest.approx(kernel_us, rel=0.001), peak_bytes)
    timed = {
        pattern: run.one("sum(kernel_us)", "op_timings", f"AND op_name LIKE '{pattern}'")[0]
        for pattern in ops
    }
    assert timed == pytest.approx(ops, rel=0.002)
    if count := {"amd_jax_attention": 12, "tpu_jax": 15}.get(folder):
        assert run.one("count(*)", "ops") == (count,)
    held = run.rows("peak_bytes, sum(bytes)", "memory_at_peak", "GROUP BY allocator, peak_bytes")
    assert max(held) == (peak_bytes, peak_bytes)


def test_tensorboards_figures_by_type_and_scope(runs):
    runs.archive.ingest(next(public(T4).rglob("*.xplane.pb")), name="t4")
    by_type = runs.archive.profile("t4", by="type", device="GPU")[0]
    by_scope = runs.archive.profile("t4", by="scope", device="GPU")[0]
    assert (by_type["op_type"], round(by_type["time_us"])) == ("Conv2DBackpropFilter", 1594)
    assert (by_scope["scope"], round(by_scope["time_us"])) == ("gradient_tape", 5814)


@pytest.mark.parametrize(("narrow", "wide"), [("xla", "xla_wide"), ("jax_512", "jax_2048")])
def test_compiled_ops_match_across_runs_under_the_users_scopes(runs, narrow, wide):
    for name in (narrow, wide):
        runs.archive.ingest(
            next(public(f"{LOGS}experiments/{name}").rglob("*.xplane.pb")), name=name
        )
    gains = runs.archive.sql(
        "SELECT regexp_replace(_op_scope(op_name), '.*/(?!MatMul)|/MatMul', '', 'g') AS layer"
        " FROM compare_timings(%s, %s)"
        " GROUP BY 1 ORDER BY sum(run_us - baseline_us) DESC NULLS LAST",
        [narrow, wide],
    )
    assert set(gains.column("layer")[:2]) == {"wide", "proj"}


@pytest.mark.slow
def test_of_the_nights_only_the_wider_model_fails_on_memory(db_url):
    nights = [f"2026-12-{night:02}" for night in range(1, 10)]
    with Archive(db_url) as archive:
        archive.ingest(*(public(NIGHT + night[-2:]) for night in nights), tags={"of": "ranker"})

    def fails(night, *baseline):
        return tfarchive("check", night, *baseline, "--only", "memory", db=db_url).code

    against_earlier = {night: fails(night, "--baseline-tag", "of=ranker") for night in nights[1:]}
    # A new level takes two nights.
    assert against_earlier == dict.fromkeys(nights[1:], 0) | {"2026-12-05": 1, "2026-12-06": 1}
    for alike in (nights[:4], nights[4:]):
        assert not any(fails(night, "--baseline", alike[0]) for night in alike[1:])
