"""Compiled building blocks of the training-free detectors.

Numba invalidates a function's disk cache only when its own file changes. After changing a file in
this package, delete `cfdetect/detectors/**/__pycache__`.
"""
