"""Detectors that run a trained model."""
