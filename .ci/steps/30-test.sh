# The README's tests.

source .ci/public.sh
make test
