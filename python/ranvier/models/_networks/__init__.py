"""Published reference networks, which the demos and benchmarks run."""
