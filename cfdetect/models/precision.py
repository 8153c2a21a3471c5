"""Selection of the Keras dtype policy for the hardware."""

import os
from pathlib import Path

import keras
import tensorflow as tf


def select_dtype_policy() -> str:
    """Returns `mixed_bfloat16` on hardware with native bfloat16 products, otherwise `float32`."""
    if keras.backend.backend() != "tensorflow":
        return "float32"
    if gpus := tf.config.get_visible_devices("GPU"):
        details = map(tf.config.experimental.get_device_details, gpus)
        has_native_bfloat16 = all(
            detail.get("compute_capability", (0,)) >= (8,) for detail in details
        )
    else:
        cpuinfo_path = Path("/proc/cpuinfo")
        is_onednn_enabled = os.environ.get("TF_ENABLE_ONEDNN_OPTS", "1").lower() not in (
            "0",
            "false",
        )
        has_native_bfloat16 = (
            is_onednn_enabled
            and cpuinfo_path.exists()
            and "avx512_bf16" in cpuinfo_path.read_text()
        )
    return "mixed_bfloat16" if has_native_bfloat16 else "float32"
