# The tests that start other processes and services, or need many ingests.

source .ci/public.sh
make test-slow
