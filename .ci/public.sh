# Sourced by the steps whose tests read other people's published files, where those are at hand.

if [ -z "${TFARCHIVE_PUBLIC_FILES:-}" ] && [ -d ../shared/public ]; then
    TFARCHIVE_PUBLIC_FILES=$(cd ../shared/public && pwd)
    export TFARCHIVE_PUBLIC_FILES
fi
