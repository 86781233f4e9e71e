"""What a slowdown is put down to, on small captures whose truth is known and on real ones."""

import random

import pytest

from archive import Archive
from tests.support.cli import tfarchive
from tests.support.fixtures_web import web_client
from tests.support.profiles import call, capture, eager, marker
from tests.support.samples import public
from tests.support.timed_runs import OPS, changed

pytestmark = pytest.mark.slow

MODEL = {
    "net/embed/MatMul": 1000,
    "net/wide/MatMul": 2000,
    "gradient_tape/net/wide/MatMul/MatMul_1": 2000,
    "net/head/MatMul": 1000,
    **{f"adam/Mul_{number}": 100 for number in range(10)},
}
SERIES = {"series": "nightly"}


def scaled(factor, part=""):
    return {name: time * (factor if part in name else 1) for name, time in MODEL.items()}


def training(ops=MODEL, *, wait=100, pause=100, tracing=0, is_eager=False, validation=0, stall=0):
    """Eight steps that wait, trace, run the ops and pause. An epoch ends after the fourth.

    The second and the sixth also stall.
    """
    python, compute, producer, clock = [], [], [], 0
    for number in range(8):
        start, clock = clock, clock + wait + tracing
        python += eager("IteratorGetNext", start, wait)
        producer += [("Iterator::Root::Prefetch::Map", start, wait), ("read:PyFunc", start, wait)]
        for name, time in ops.items():
            if is_eager:
                python += eager("MatMul", clock, time)
            compute.append(("MatMul:MatMul" if is_eager else f"{name}:MatMul", clock, time))
            clock += time + 1000 * is_eager
        clock -= 1000 * is_eager
        if not is_eager:
            traces = {"count": number + 1, "tracing": tracing} if tracing else {}
            python += call("train_step", start + wait, clock - start - wait, **traces)
        python.append(marker(number, start, clock - start))
        clock += pause + 500_000 * (number == 3) + stall * (number in (1, 5))
    for _ in range(validation):
        python += call("test_function", clock, 50_000)
        compute += [(f"{name}:MatMul", clock + n, 1) for n, name in enumerate(ops)]
        clock += 50_000
    return capture({"/host:CPU": {"python": python, "compute": compute, "tf_data": producer}})


def incomplete():
    space = training(dict(list(MODEL.items())[2:]))
    space.warnings.append(b"Detected GPU events dropped on worker: 12 dropped.")
    return space


@pytest.fixture(scope="module")
def url(make_database, tmp_path_factory):
    logs, url = tmp_path_factory.mktemp("logs"), make_database()
    captures = {
        "base": training(),
        "input": training(wait=20_100),
        "callback": training(pause=20_100),
        "retracing": training(tracing=20_000),
        "eager": training(is_eager=True),
        "wide": training(scaled(4, "wide") | {f"adam/Mul_{n}": 400 for n in range(10)}),
        "machine": training(scaled(2), wait=200, pause=200),
        "waiting_and_slower": training(scaled(2), wait=50_100),
        "validating": training(validation=20),
        "stalling": training(stall=60_000),
        "hesitating": training(stall=15_000),
        "incomplete": incomplete(),
    }
    for name, space in captures.items():
        (logs / name).mkdir()
        (logs / name / "worker.xplane.pb").write_bytes(space.SerializeToString())
    with Archive(url) as archive:
        archive.ingest(logs)
        for name in ("base", "input"):
            archive.tag(name, SERIES)
    return url


@pytest.fixture(scope="module")
def archive(url):
    with Archive(url) as archive:
        yield archive


def gains(archive, baseline, run):
    """Each cause's time, which must add up to the step's."""
    causes = archive.slowdown_causes(baseline, run)
    step = archive.compare_runs(baseline, run)[0]
    assert sum(causes.column("gained_us")) == pytest.approx(
        step["run_value"] - step["baseline_value"]
    )
    return {row["cause"]: round(row["gained_us"]) for row in causes}


@pytest.mark.parametrize(
    ("run", "cause", "gained_us", "said"),
    [
        ("input", "input", 20_000, "20 ms more a step, and the slowest stage of the tf.data"),
        ("callback", "between_steps", 20_000, "between steps takes 20 ms more a step."),
        ("retracing", "retracing", 20_000, "traced 8 times, against 0"),
        ("eager", "eager", 13_000, "ops run one by one, against 0"),
        ("wide", "ops", 15_000, "`wide` (4.0 times) and the updates by `adam` (4.0 times)."),
        ("machine", "machine", 7200, "the ops alike take 2.0 times as long"),
    ],
)
def test_one_cause_takes_all_and_leads_every_answer(archive, run, cause, gained_us, said):
    assert gains(archive, "base", run) == {cause: gained_us}
    assert gains(archive, run, "base") == {cause: -gained_us}
    [first] = archive.slowdown_causes("base", run)
    assert said in first["detail"]
    sentences = f" {first['detail']} {first['advice']}"
    assert f"slower.{sentences}" in archive.compare_time("base", run).conclusion
    [step] = archive.check(run, "base", parts=["step"]).findings
    assert (step["outcome"], step["detail"]) == ("fail", f"Slower.{sentences}")


def test_the_machine_is_not_blamed_for_what_the_ops_do_not_cover(archive):
    pair = ("base", "waiting_and_slower")
    assert gains(archive, *pair) == {"input": 50_000, "unexplained": 7000}
    assert "machine" not in archive.compare_time(*pair).conclusion


def test_the_input_pipeline_fails_the_step_and_no_op(archive):
    assert archive.check("input", "base", parts=["step", "ops"]).outcomes == {
        "step": "fail",
        "ops": "pass",
    }


def test_history_leads_with_the_cause(url):
    lines = tfarchive("history", "--series", "nightly", db=url).stdout.splitlines()
    [place] = [n for n, line in enumerate(lines) if line.split()[:1] == ["cause"]]
    assert lines[place - 1].startswith("since")
    assert "Waiting for input takes 20 ms more" in lines[place]
    assert "`Map`" in " ".join(lines[place:])


@pytest.mark.parametrize("path", ["/compare?baseline=base&run=input", "/history?series=nightly"])
def test_the_pages_name_the_cause_before_any_op(url, path):
    with web_client(url) as client:
        before, found, after = client.get(path).text.partition("Waiting for input takes 20 ms")
    assert found
    assert "<code>num_parallel_calls</code>" in after
    assert "IteratorGetNext" not in before


def test_check_leads_with_the_cause_and_shows_few_of_its_ops(url):
    printed = tfarchive("check", "wide", "--baseline", "base", db=url).stdout
    first = printed.split("\n\n")[1]
    assert first.startswith("step ")
    assert "Slower. Ops take 15 ms more" in first
    assert printed.count("adam/") == 1


def test_validation_and_an_epochs_end_are_no_slowdown(archive):
    step = archive.compare_runs("base", "validating")[0]
    assert (step["baseline_value"], step["run_value"]) == (7200, 7200)
    assert gains(archive, "base", "validating") == {"unexplained": 0}


@pytest.mark.parametrize(
    ("baseline", "run", "outcome", "said"),
    [
        ("base", "stalling", "fail", "3 of 6 steps pause, in a callback or other work between"),
        ("base", "hesitating", "not_judged", "That adds at least 5 ms to the mean step"),
        ("stalling", "stalling", "pass", "nchanged"),
    ],
)
def test_a_pause_every_few_steps_does_not_hide_behind_the_median(
    archive, baseline, run, outcome, said
):
    [step] = archive.check(run, baseline, parts="step").findings
    assert (step["outcome"], said in step["detail"]) == (outcome, True)
    assert said in archive.compare_time(baseline, run).conclusion


def test_an_optimizer_outside_the_function_is_eager_and_the_models_ops_still_count(runs, tmp_path):
    for name, matmul_us, updates in (("inside", 1000, 0), ("outside", 2000, 40)):
        python, compute, period = [], [], matmul_us + 200 * updates + 100
        for start in range(0, 8 * period, period):
            python += call("train_step", start, matmul_us)
            python += [e for n in range(updates) for e in eager("Mul", start + 2000 + 200 * n)]
            compute.append(("net/wide/MatMul:MatMul", start, matmul_us))
        space = capture({"/host:CPU": {"python": python, "compute": compute}})
        (tmp_path / name).mkdir()
        (tmp_path / name / "worker.xplane.pb").write_bytes(space.SerializeToString())
    runs.archive.ingest(tmp_path)
    found = gains(runs.archive, "inside", "outside")
    assert (found["eager"], found["ops"]) == pytest.approx((7800, 1000), rel=0.01)


def test_the_advice_fits_the_program(archive, runs):
    assert "predict" not in archive.slowdown_causes("base", "callback")[0]["advice"]
    jax = runs.add({"jit(step)/wide/dot_general": 1000})
    [(advice,)] = runs.archive.sql("SELECT _advice('eager', _run_id(%s), NULL)", [jax]).tuples
    assert "`jax.jit`" in advice


def test_an_incomplete_capture_gets_no_verdict_and_says_why(archive, url):
    assert not archive.slowdown_causes("base", "incomplete")
    for command in ("check incomplete --baseline base", "compare base incomplete"):
        result = tfarchive(*command.split(), db=url)
        assert "12 dropped" in result.stderr
        assert "capture is incomplete" in " ".join(result.stdout.split())
    assert archive.check("incomplete", "base").verdict == "too_little_evidence"
    [ops] = archive.compare("base", "incomplete", "ops").conclusions
    assert ops.text == "Not compared: incomplete has an incomplete capture."
    with web_client(url) as client:
        assert ops.text in client.get("/compare?baseline=base&run=incomplete").text
    assert "12 dropped" in archive.history(run="incomplete").notices[0]


@pytest.mark.parametrize(
    ("op_name", "layer"),
    [
        ("gradient_tape/net/dense/MatMul", "net/dense"),
        ("net/norm/batchnorm/mul_1", "net/norm"),
        ("StatefulPartitionedCall/net/dense/Tensordot/MatMul", "net/dense"),
        ("training/Adam/gradients/conv1/Conv2D_grad/Conv2DBackpropFilter", "conv1"),
        ("gradients/MatMul_grad/MatMul", None),
        ("net/dropout_2/dropout/random_uniform/RandomUniform", "net/dropout_2"),
        ("net/dropout/stateless_dropout/Mul", "net/dropout"),
        ("jit(step)/transpose(jvp(proj))/dot_general", "proj"),
    ],
)
def test_an_ops_layer(archive, op_name, layer):
    assert archive.sql("SELECT _layer_scope(%s)", [op_name]).tuples == [(layer,)]


def test_a_convolution_is_one_layer_with_its_reads_and_gradients(runs):
    names = ["net/body/Relu", "net/body/convolution/ReadVariableOp"]
    ops = dict.fromkeys([*names, "gradient_tape/net/body/convolution/Conv2DBackpropInput"], 1000)
    pair = runs.add_all([OPS | ops, OPS | dict.fromkeys(ops, 9000)], noise=0)
    assert runs.archive.slowdown_causes(*pair)[0]["detail"].endswith(
        "above all `body` (9.0 times)."
    )


def test_small_ops_that_came_or_went_are_not_listed(runs):
    pair = runs.add_all([OPS, OPS | {"extra/large": 5000, "extra/tiny": 5}], noise=0)
    printed = tfarchive("compare", *pair, "--time", db=runs.url).stdout
    assert ("extra/large" in printed, "extra/tiny" in printed) == (True, False)
    assert "run-wide shift  " not in printed


def test_many_slower_layers_are_named_by_their_block(runs):
    ops = {f"net/block{b}/layer{n}/MatMul": 1000 for b in range(3) for n in range(12)}
    slower = {name: time * (3 if "block1" in name else 1) for name, time in ops.items()}
    [first, *_] = runs.archive.slowdown_causes(*runs.add_all([ops, slower], noise=0))
    assert first["detail"] == "Ops take 24 ms more a step, above all `block1` (3.0 times)."


def test_a_larger_batch_is_no_slower_machine(runs):
    baseline, run = (runs.add(changed(n), memory={"conv": n * 10**6}) for n in (1, 2))
    assert runs.archive.slowdown_causes(baseline, run)[0]["cause"] == "ops"


def test_most_of_the_time_in_wider_layers_is_no_slower_machine(runs):
    ops = {f"{layer}/op_{n}": 500 for layer in ("wide", "proj") for n in range(4)}
    kept = {f"embed/op_{n}": 100 for n in range(4)}
    baseline, run = runs.add_all([kept | {op: t * n for op, t in ops.items()} for n in (1, 4)])
    assert runs.archive.slowdown_causes(baseline, run)[0]["cause"] == "ops"


def test_run_metadata_shows_a_wait_for_input_as_an_op(runs):
    waiting = [OPS | {"next=IteratorGetNext": time} for time in (100, 20_100)]
    assert gains(runs.archive, *runs.add_all(waiting, noise=0)) == {"input": 20_000}


def test_a_layers_name_stays_text_in_markdown(runs):
    baseline, run = runs.add_all([{**OPS, "a`<b>|c/op": time} for time in (1000, 20_000)])
    written = tfarchive("check", run, "--baseline", baseline, "--markdown", "-", db=runs.url).stdout
    assert r"above all `a?<b>\|c` (" in written


def busy(ops=OPS):
    """In each step, other work takes the core from two of the ops for a while."""
    draw = random.Random(0)
    stalls = [dict.fromkeys(draw.sample(list(ops), 2), 6000) for _ in range(12)]
    return [{name: time + stall.get(name, 0) for name, time in ops.items()} for stall in stalls]


def test_a_busy_machine_is_named_fails_nothing_and_is_no_baseline(runs):
    *_, quiet, _, last_busy = runs.add_all([OPS, OPS, OPS, busy(), busy()], tags=SERIES)
    assert runs.archive.slowdown_causes(quiet, last_busy)[0]["cause"] == "machine"
    assert runs.archive.check(last_busy, baseline_tags=SERIES).verdict == "too_little_evidence"
    slower = runs.add(changed(conv=2))
    assert runs.archive.check(slower, baseline_tags=SERIES).outcomes["step"] == "fail"
    assert runs.archive.check(slower, last_busy).verdict == "too_little_evidence"


def test_jitter_does_not_excuse_a_slowdown_far_beyond_it(runs):
    waiting = [step | {"next=IteratorGetNext": 2_000_000} for step in busy()]
    names = runs.add_all([OPS, waiting, waiting, waiting], tags=SERIES)
    assert runs.archive.check(names[1], baseline_tags=SERIES).verdict == "fail"
    assert runs.archive.check(names[3], baseline_tags=SERIES).verdict == "pass"


def test_one_op_that_stalls_is_no_busy_machine(runs):
    stalling = [changed(conv=factor) for factor in (1, 1, 6, 6, 7, 1, 6, 7, 6, 6, 7)]
    baseline, run = runs.add_all([OPS, stalling])
    assert runs.archive.slowdown_causes(baseline, run)[0]["cause"] == "ops"
    assert runs.archive.check(run, baseline).verdict == "fail"


def test_a_small_op_must_stand_out_from_the_noise_of_the_large_ones(runs):
    small = {"small": 120, **{f"large_{n}": 2000 for n in range(4)}}
    baseline, run = runs.add_all([small, {**small, "small": 240}], noise=0.15)
    assert runs.archive.check(run, baseline).outcomes["ops"] == "pass"
    baseline, run = runs.add_all([small, {**small, "small": 240}])
    assert runs.archive.check(run, baseline).outcomes["ops"] == "fail"


@pytest.fixture(scope="module")
def real(make_database):
    logs = public("../samples/keras_logs")
    with Archive(make_database()) as archive:
        archive.ingest(logs)
        yield archive


@pytest.mark.parametrize(
    ("baseline", "run", "cause", "names"),
    [
        ("2026-12-04", "2026-12-05", "ops", ["wide", "proj", "adam"]),
        *(("2026-12-08", f"2026-12-{night:02}", "input", ["Map"]) for night in range(9, 13)),
        ("2026-12-01", "slow_callback", "between_steps", []),
        ("xla", "xla_wide", "ops", ["wide", "proj", "adam"]),
        ("jax_512", "jax_2048", "ops", ["wide", "proj"]),
    ],
)
def test_the_causes_of_real_slowdowns(real, baseline, run, cause, names):
    assert next(iter(gains(real, baseline, run))) == cause
    first = real.slowdown_causes(baseline, run)[0]
    assert first["share"] == pytest.approx(1, abs=0.1)
    assert sorted(first["detail"].split("`")[1::2]) == sorted(names)
    [step] = real.check(run, baseline, parts="step").findings
    assert (step["outcome"], first["detail"] in step["detail"]) == ("fail", True)
