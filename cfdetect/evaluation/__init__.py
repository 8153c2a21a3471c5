"""Comparisons of detectors on labelled slots: `evaluate` and `sweep`."""
