"""Results of evaluations and sweeps: the ROC, confidence intervals, tables and files."""

from cfdetect.result.result import RESULT_FILE, Measurement, Result

__all__ = ["RESULT_FILE", "Measurement", "Result"]
