# The first thing that a newcomer runs.

make demo
