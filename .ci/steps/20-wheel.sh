# The wheel carries all it needs, and works on a machine without PostgreSQL.

source .ci/lib.sh
make install
.venv/bin/python -m build --outdir "$scratch/dist" . >/dev/null
export TFARCHIVE_PG_BIN=conda-forge
install_and_ingest "$scratch"/dist/*.whl
