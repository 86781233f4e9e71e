# The tests skip only where Chromium or Graphviz is not on PATH. Here that is a failure.

declare -A package_of=([chromium]=chromium [dot]=graphviz)

for program in "${!package_of[@]}"; do
    if ! command -v "$program" >/dev/null; then
        apt-get update -qq
        DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends \
            "${package_of[$program]}" >/dev/null
    fi
done
chromium --version
dot -V
