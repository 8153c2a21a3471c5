"""Model-based detectors, which need no training."""
