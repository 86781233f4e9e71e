# The tests that kill processes, fill disks or start other services.

make test-slow
