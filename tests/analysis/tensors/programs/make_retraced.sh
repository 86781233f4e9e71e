#!/bin/bash
# Remakes ../retraced.zip. PY names an interpreter with TensorFlow.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
scratch=$(mktemp -d)/train # dumps record the paths of the scripts that made them
mkdir -p "$scratch/runs"
cp "$here"/*.py "$here/../../../../examples/programs/slim.py" "$scratch"
cd "$scratch"
ln -s "$("$PY" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')" env
run() { PYTHONPATH=$scratch/env "$PY" "$scratch/$2.py" "runs/$1" "${@:3}"; }

run varying varying 23423423423423 10
run varying_healthy varying 23423423423423 -1
run varying_reordered varying 23423324423423 9
run namesakes namesakes
run keras_partial keras_partial
cd runs
"$PY" -c 'import pathlib, sys, zipfile
with zipfile.ZipFile(sys.argv[1], "w", zipfile.ZIP_LZMA) as packed:
    for path in sorted(pathlib.Path().glob("*/*")):
        packed.write(path)' "$here/../retraced.zip"
