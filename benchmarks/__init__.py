"""Long simulations and timings; run each as ``python -m benchmarks.NAME``."""
