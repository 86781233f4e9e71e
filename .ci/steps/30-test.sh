# The tests, and with them the checks on other people's published files where those are at hand.

if [ -z "${TFARCHIVE_PUBLIC_FILES:-}" ] && [ -d ../shared/public ]; then
    TFARCHIVE_PUBLIC_FILES=$(cd ../shared/public && pwd)
    export TFARCHIVE_PUBLIC_FILES
fi
make test
