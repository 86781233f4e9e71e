"""`record` on real programs. Each test pays for an import of TensorFlow, so each asks a lot."""

import os
import re
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from archive.record.settings import Mode
from tests.record.harness import finish, outage, record, recording, suggested_command, wait_for
from tests.support.cli import tfarchive
from tests.support.samples import ROOT, sample

PYTHON = os.environ.get("TFARCHIVE_TEST_TENSORFLOW")
PROGRAMS = Path(__file__).parent / "programs"

pytestmark = pytest.mark.skipif(
    not PYTHON, reason="TFARCHIVE_TEST_TENSORFLOW names no interpreter that has TensorFlow"
)


def faults(archive, run):
    query = "SELECT step, op_type, code FROM nonfinite_origins(%s) WHERE verdict = 'fault'"
    return archive.sql(query, [run]).tuples


def caveats(archive):
    return set(archive.sql("SELECT kind FROM run_caveats").column("kind"))


def test_a_keras_program_configures_its_devices_and_its_nan_is_found(archive, db_url, tmp_path):
    result = record(db_url, PYTHON, PROGRAMS / "keras_nan.py", cwd=tmp_path)
    assert (result.returncode, result.stdout) == (0, "2 devices\n")
    assert [fault[:2] for fault in faults(archive, "keras_nan")] == [(3, "Log")]
    assert "return tf.math.log(x)" in result.stderr
    assert "XLA" not in result.stderr
    own = archive.sql("SELECT path FROM source_files WHERE owner = 'user'").column("path")
    assert own == [str(PROGRAMS / "keras_nan.py")]
    assert not caveats(archive)
    assert not list(tmp_path.glob("tmp/tfarchive-*"))


def test_a_program_that_raises_keeps_its_traceback_and_its_last_call(archive, db_url, tmp_path):
    result = record(db_url, PYTHON, PROGRAMS / "raises.py", cwd=tmp_path)
    assert result.returncode == 1
    assert f'(most recent call last):\n  File "{PROGRAMS / "raises.py"}"' in result.stderr
    assert faults(archive, "raises") == [(2, "RealDiv", "ratio = (x - 2) / (x - 2)")]
    assert archive.tags("raises")["exit_code"] == "1"
    crash = archive.why("raises").crash
    assert (crash.exception_type, crash.function) == ("InvalidArgumentError", "step")
    assert crash.code == 'return tf.debugging.check_numerics(ratio, "ratio")'
    assert crash.message == "ratio : Tensor had NaN values"
    assert "circular_buffer_size" not in result.stderr


@pytest.mark.parametrize("mode", Mode)
def test_ordinary_programs_work_and_save_nothing_of_ours(archive, db_url, tmp_path, mode):
    # These place their probes as FULL_HEALTH does, and differ only in the op that sums a tensor up.
    is_variant = mode in ("CONCISE_HEALTH", "CURT_HEALTH", "SHAPE")
    cases = ["export", "compiled", "other_tensors", "deterministic"] if is_variant else []
    program = [PYTHON, PROGRAMS / "ordinary.py", "saved", *cases]
    result = record(db_url, "--mode", mode, *program, cwd=tmp_path)
    assert "FAILED" not in result.stdout, result.stdout
    assert result.returncode == 0, result.stderr
    saved = [path for path in (tmp_path / "saved").rglob("*") if path.is_file()]
    assert len(saved) > (3 if is_variant else 40)
    ours = re.compile(rb"DebugIdentity|DebugNumeric|tfdbg|tfarchive_probe|tfarchive-record")
    assert [path for path in saved if ours.search(path.read_bytes())] == []
    if mode in ("FULL_HEALTH", "CURT_HEALTH"):
        assert "compiles _conv_xla with XLA" in result.stderr
        assert "compiled" in caveats(archive)
        assert "summaries on {'/device:CPU:0'}" in result.stdout
    if mode == "FULL_HEALTH":
        subprocess.run([PYTHON, PROGRAMS / "load_saved.py", tmp_path / "saved"], check=True)
        assert [fault[0] for fault in faults(archive, "ordinary") if fault[1] == "Log"] == [3, 3]
        after_saving = "SELECT FROM tensor_health WHERE op_type = 'Sin' AND is_nonfinite"
        assert len(archive.sql(after_saving)) == 2
        ran = "SELECT DISTINCT op_type FROM tensor_health WHERE op_type IN ('Acosh', 'Asinh')"
        assert archive.sql(ran).column("op_type") == ["Asinh"]


def test_a_dump_that_outgrows_its_room_stops_and_the_program_goes_on(archive, db_url, tmp_path):
    (tmp_path / "tmp").mkdir()
    unshare = ["unshare", "-rm" if os.geteuid() else "-m"]
    small_disk = [*unshare, "sh", "-c", 'mount -t tmpfs -o size=4m x tmp && "$@"', "sh"]
    program, cause = [PYTHON, PROGRAMS / "fills_the_disk.py"], "the disk that holds"
    if subprocess.run(["env", *small_disk, "true"], cwd=tmp_path).returncode:  # No mounts here.
        small_disk, program, cause = [], [*program, 1_000_000], "a file reached the limit"
    options = ["--name=full", "--mode=full_health"]
    with recording(db_url, *options, *program, cwd=tmp_path, launcher=small_disk) as process:
        result = finish(process)
    assert (result.returncode, result.stdout) == (4, "2.0\n"), result.stderr
    assert f"Only part of the program was recorded: {cause}" in result.stderr
    assert "AutoGraph" not in result.stderr
    assert "Archived full" in result.stderr, result.stderr
    assert [fault[1] for fault in faults(archive, "full")] == ["Log"]
    assert not archive.sql("SELECT * FROM ingest_problems")
    assert "killed" not in result.stderr
    assert caveats(archive) == {"recording_failed"}
    assert archive.check("full", "full", accept="*").verdict == "too_little_evidence"


def test_sigterm_in_the_middle_of_a_call_loses_nothing(archive, db_url, tmp_path):
    progress = tmp_path / "progress"
    progress.touch()
    program = [PYTHON, PROGRAMS / "long_call.py"]
    with recording(db_url, *program, cwd=tmp_path, env={"PROGRESS": str(progress)}) as process:
        wait_for(lambda: "nan" in progress.read_text() or process.poll() is not None)
        os.killpg(process.pid, signal.SIGTERM)
        assert finish(process).returncode == -signal.SIGTERM
    assert faults(archive, "long_call") == [(3, "Sqrt", "root = tf.sqrt(x)")]
    assert caveats(archive) == {"unfinished_call"}
    assert archive.tags("long_call")["exit_code"] == "143"


def test_a_fault_stops_the_job_and_half_a_step_with_a_mask_does_not(archive, db_url, tmp_path):
    result = record(db_url, "--stop-on-fault", PYTHON, PROGRAMS / "masked.py", cwd=tmp_path)
    assert result.returncode == 1
    assert [fault[:2] for fault in faults(archive, "masked")] == [(4, "Sqrt")]
    assert archive.tags("masked")["stopped"] == "fault"


def test_threads_workers_handlers_and_the_programs_own_dump_all_work(archive, db_url, tmp_path):
    result = record(db_url, PYTHON, PROGRAMS / "unruly.py", cwd=tmp_path)
    assert (result.returncode, result.stdout) == (7, "timed out\ntimed out\nworker 5\n")
    archive.ingest(tmp_path / "own")
    query = """
        SELECT run, op_type, is_nonfinite FROM tensor_health
        WHERE op_type IN ('Tanh', 'Sin', 'Cos', 'Exp', 'Log') ORDER BY run, op_type
    """
    assert archive.sql(query).tuples == [
        ("own", "Tanh", None),
        *(("unruly", op, op == "Log") for op in ("Cos", "Exp", "Log", "Sin", "Tanh")),
    ]
    assert not archive.sql("SELECT * FROM ingest_problems")


def test_a_profile_times_each_call_up_to_its_limit(archive, db_url, tmp_path):
    options = ["--mode", "profile", "--profile-calls", "12", "--keep", "kept"]
    result = record(db_url, *options, PYTHON, PROGRAMS / "steady.py", cwd=tmp_path)
    assert (result.returncode, result.stdout) == (0, "done\n")
    assert "after 12 function calls" in result.stderr
    timed = archive.sql("SELECT step FROM op_timings WHERE op_name = 'square' AND host_us > 0")
    assert sorted(timed.column("step")) == list(range(12))
    assert list(tmp_path.glob("kept/plugins/profile/*/*.xplane.pb"))


def test_a_filtered_dump_outlasts_an_outage(archive, postgres, db_url, tmp_path):
    options = ["--name", "later", "--op-regex", "Tanh|Exp", "--dtype", "float32"]
    flags = {"TF_XLA_FLAGS": "--tf_xla_auto_jit=2"}
    with outage(postgres, db_url):
        result = record(db_url, *options, PYTHON, PROGRAMS / "steady.py", cwd=tmp_path, env=flags)
    assert (result.returncode, result.stdout) == (0, "done\n")
    assert "TF_XLA_FLAGS turns on XLA" in result.stderr
    *arguments, address = suggested_command(result.stderr)
    assert address.startswith("--db=postgresql://")
    assert tfarchive(*arguments, db=db_url).code == 0  # The address lacks the password.
    traced = archive.sql("SELECT op_type FROM tensor_health WHERE kind = 'graph'")
    assert traced.column("op_type") == ["Tanh"] * 30
    assert archive.tags("later")["op_regex"] == "Tanh|Exp"
    assert caveats(archive) == {"filtered"}


@pytest.mark.parametrize("order", [1, -1], ids=["tfarchive first", "tensorflow first"])
def test_tfarchive_and_tensorflow_share_a_process(db_url, order):
    version = subprocess.check_output([PYTHON, "-c", "import sys; print(sys.version_info[:2])"])
    if version.decode().strip() != str(sys.version_info[:2]):
        pytest.skip("TensorFlow's interpreter cannot load this one's compiled packages")
    uses = [
        "import archive; print(len(archive.Archive(sys.argv[1]).ingest(sys.argv[2]).runs))",
        "import tensorflow as tf; print(int(tf.function(tf.abs)(-1)))",
    ]
    # Last on the path, so that TensorFlow's protobuf and NumPy serve both.
    ours = [str(ROOT), sysconfig.get_path("platlib")]
    code = "\n".join([f"import sys; sys.path += {ours}", *uses[::order]])
    command = [PYTHON, "-c", code, db_url, sample("mode_full_tensor")]
    assert subprocess.check_output(command, text=True) == "1\n1\n"
