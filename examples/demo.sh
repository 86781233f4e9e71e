#!/usr/bin/env bash
# A tour of the example runs. `make demo` runs it on an archive of its own.
set -euo pipefail
cd "$(dirname "$0")"

show() {
    printf '\n$ tfarchive %s\n' "$*"
    tfarchive "$@"
}

show ingest logs/nightly
show check --new || [ $? = 1 ]  # It exits with 1, since there is news.
show ingest runs
show runs
show compare rm_fast rm_slow
show why train_broken --baseline train_healthy
show ingest recorded
show why houses
