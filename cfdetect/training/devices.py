"""The devices that training runs on."""

import keras
import tensorflow as tf


def create_default_strategy() -> tf.distribute.Strategy:
    """Returns a mirrored strategy if several GPUs are visible, otherwise the current one."""
    has_several_gpus = len(tf.config.get_visible_devices("GPU")) > 1
    return tf.distribute.MirroredStrategy() if has_several_gpus else tf.distribute.get_strategy()


def describe_devices(model: keras.Model) -> str:
    """Returns one line that names the devices holding a compiled model's variables."""
    variable = [*model.trainable_variables, model.optimizer.iterations][0]
    replicas = model.distribute_strategy.experimental_local_results(variable.value)
    devices = [tf.DeviceSpec.from_string(replica.device) for replica in replicas]
    names = ", ".join(f"{device.device_type}:{device.device_index}" for device in devices)
    if tf.config.list_physical_devices("GPU"):
        return f"Training on {names}"
    return f"Training on {names}. TensorFlow found no GPU; an NVIDIA GPU needs the extra `cuda`"
