# The tests that differ on a plain machine: an ordinary user, the system's Python, no PostgreSQL and
# a long path. Every dependency is at its declared floor, so that the floors stay true.

source .ci/lib.sh
make install

python=/usr/bin/python3
if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
    echo "Skipped: the system has no Python 3.11 or later." >&2
    exit 0
fi

# A copy, since the user may not be able to read the checkout.
umask 022
chmod 755 "$scratch"
copy="$scratch/$(printf 'long-%.0s' {1..20})path"
mkdir -p "$copy/tmp" "$copy/source"
git ls-files -z --cached --others --exclude-standard |
    tar --null --files-from - --ignore-failed-read --create | tar --extract -C "$copy/source"

.venv/bin/python -m pip install --quiet --disable-pip-version-check --target "$scratch/uv" uv
cd "$copy/source"
uv=("$scratch/uv/bin/uv" --quiet --no-cache)
"${uv[@]}" venv --python "$python" "$scratch/floors"
# The oldest Starlette's test client needs httpx.
"${uv[@]}" pip install --python "$scratch/floors" --resolution lowest-direct --only-binary :all: \
    --requirements pyproject.toml --extra dev 'httpx>=0.27'
"${uv[@]}" pip install --python "$scratch/floors" --no-deps --editable .

as_user=()
if [ "$(id -u)" = 0 ]; then
    chown -R nobody "$copy" "$scratch/floors"
    as_user=(setpriv --reuid nobody --regid "$(id -g nobody)" --clear-groups)
fi
"${as_user[@]}" env -u PYTHONDONTWRITEBYTECODE -u TFARCHIVE_TEST_SERVER -u TFARCHIVE_TEST_CITUS \
    HOME="$copy" TMPDIR="$copy/tmp" TFARCHIVE_PG_BIN=conda-forge \
    "$scratch/floors/bin/python" -m pytest --quiet --tb=short --numprocesses 2 --dist loadfile \
    tests/db/test_{private_server,db_commands,upgrades}.py \
    tests/formats/test_tensors.py \
    tests/analysis/compare/test_alignment.py \
    tests/export/test_parquet.py \
    tests/web/test_access.py
