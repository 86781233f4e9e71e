# Sourced by the steps that need a scratch folder or a clean installation.

checkout=$PWD
scratch=$(mktemp -d)
export TFARCHIVE_HOME="$scratch/home"

clean_up() {
    if [ -e "$TFARCHIVE_HOME" ]; then "$scratch/venv/bin/tfarchive" db stop; fi
    rm -rf "$scratch"
}
trap clean_up EXIT

# Installs a pip requirement as a user would, unpinned and away from the checkout, and uses it.
install_and_ingest() {
    "$checkout/.venv/bin/python" -m venv "$scratch/venv"
    cp -R "$checkout/examples/runs/train_broken" "$scratch/"
    cd "$scratch"
    venv/bin/pip install --quiet --disable-pip-version-check --no-compile "$1"
    venv/bin/tfarchive ingest train_broken
    venv/bin/tfarchive runs --format json | tee runs.json
    venv/bin/python - <<'PYTHON'
import json

with open("runs.json") as listing:
    (run,) = json.load(listing)
assert (run["run"], run["health"]) == ("train_broken", "nonfinite"), run
PYTHON
}
