# System packages. PostgreSQL is not among them: tfarchive fetches it where there is none.
# With Chromium, Graphviz and PgBouncer installed, the tests that need them do not skip.

declare -A package_of=([make]=make [git]=git [chromium]=chromium [dot]=graphviz [pgbouncer]=pgbouncer)

PATH=$PATH:/usr/sbin  # Where Debian puts PgBouncer.
missing=()
for program in "${!package_of[@]}"; do
    command -v "$program" >/dev/null || missing+=("${package_of[$program]}")
done
python3 -c 'import ensurepip' 2>/dev/null || missing+=(python3-venv)
[ ${#missing[@]} -gt 0 ] || exit 0

if [ "$(id -u)" != 0 ] || ! command -v apt-get >/dev/null; then
    echo "Install these first: ${missing[*]}" >&2
    exit 1
fi
apt-get update -qq
DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}" >/dev/null
