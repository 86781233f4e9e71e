# `tfarchive record` on real programs, with TensorFlow in an environment that lacks tfarchive.

source .ci/lib.sh
make install

if [ -z "${TFARCHIVE_TEST_TENSORFLOW:-}" ]; then
    .venv/bin/python -m venv "$scratch/tensorflow"
    export TFARCHIVE_TEST_TENSORFLOW="$scratch/tensorflow/bin/python"
    # Compiling all of it would take longer than compiling what the tests import.
    "$TFARCHIVE_TEST_TENSORFLOW" -m pip install --quiet --disable-pip-version-check --no-compile \
        'tensorflow-cpu==2.22.*' tensorboard
fi
.venv/bin/python -m pytest --numprocesses 2 tests/record/test_with_tensorflow.py \
    tests/record/test_replay.py \
    tests/analysis/compare/test_causes_with_tensorflow.py \
    tests/analysis/learning/test_trainings_with_tensorflow.py \
    tests/cli/test_documented_examples.py::test_the_tutorials_script_is_recorded_as_shown
