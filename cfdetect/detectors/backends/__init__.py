"""Inference back ends, which run a model on arrays."""
