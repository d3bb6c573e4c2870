"""Speed and scale targets. `python -m benchmarks` runs them all."""
