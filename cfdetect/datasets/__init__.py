"""Fixed benchmarks. Importing this package registers `cell_free_activity` with TFDS."""

from cfdetect.datasets.benchmark import open_benchmark
from cfdetect.datasets.builder import BenchmarkConfig, CellFreeActivity, custom_config

__all__ = ["BenchmarkConfig", "CellFreeActivity", "custom_config", "open_benchmark"]
