"""Blind user activity detection for cell-free massive MIMO.

Names are imported on first use, because TensorFlow takes seconds to load and much of the package
does not need it. They are listed in `__init__.pyi`.
"""

import os
import pkgutil
import platform

import lazy_loader

# Gives `SessionBackend` its own thread pool, and leaves TensorFlow's global pool unchanged.
# TensorFlow reads this once, at its first operation.
os.environ.setdefault("TF_OVERRIDE_GLOBAL_THREADPOOL", "1")

# TensorFlow leaves oneDNN off on processors with only AVX2, where it trains the CNN 1.5× as fast.
if platform.machine() == "x86_64":
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")

__getattr__, __dir__, _names = lazy_loader.attach_stub(__name__, __file__)
# Without the submodules, which `import *` would bind over variables named `result` or `scenario`.
__all__ = sorted(set(_names) - {module.name for module in pkgutil.iter_modules(__path__)})
