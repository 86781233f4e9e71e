# The gate's rates of false alarms and of misses, on simulated losses and accuracies.

make install
.venv/bin/python -m benchmarks.metrics_simulation
