# The gate's rates of false alarms and of misses, on simulated nights.

make install
.venv/bin/python -m benchmarks.gate_simulation
