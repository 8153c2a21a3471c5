"""Speed against plain baselines. Run `python -m benchmarks --help`."""
