# The Compose file is valid, needs its passwords, and publishes ports on loopback only.
# This takes no Docker engine, and starts no container.

source .ci/lib.sh
make install

if command -v docker-compose >/dev/null; then
    compose=(docker-compose)
elif docker compose version >/dev/null 2>&1; then
    compose=(docker compose)
elif command -v micromamba >/dev/null; then
    micromamba create --quiet --yes --prefix "$scratch/compose" --channel conda-forge docker-compose
    compose=("$(find "$scratch/compose" -name docker-compose -type f | head -n 1)")
else
    echo "Skipped: neither Compose nor micromamba, to fetch it with, is installed." >&2
    exit 0
fi
compose+=(--env-file .env.example --profile '*')

unset POSTGRES_PASSWORD TFARCHIVE_PASSWORD TFARCHIVE_TOKEN
if "${compose[@]}" config --quiet 2>/dev/null; then
    echo "The Compose file works without anybody choosing a password." >&2
    exit 1
fi

export POSTGRES_PASSWORD=one TFARCHIVE_PASSWORD=two
if "${compose[@]}" config --quiet 2>/dev/null; then
    echo "The Compose file works without anybody choosing a token." >&2
    exit 1
fi

TFARCHIVE_TOKEN=three "${compose[@]}" config --format json >"$scratch/config"
.venv/bin/python - "$scratch/config" <<'PYTHON'
import json
import sys

with open(sys.argv[1]) as config:
    services = json.load(config)["services"]
addresses = {port.get("host_ip") for s in services.values() for port in s.get("ports", [])}
assert addresses == {"127.0.0.1"}, addresses
PYTHON
