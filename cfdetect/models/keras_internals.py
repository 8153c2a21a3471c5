"""The only uses of Keras's private API. `setup.cfg` bounds the Keras version because of them."""

import keras


def list_layers(model: keras.Layer) -> list[keras.Layer]:
    """Returns `model` and all of its nested layers, including those inside custom layers."""
    return model._flatten_layers()


def get_variable_index(optimizer: keras.Optimizer, variable: keras.Variable) -> int:
    """Returns the index of `variable` in the list that `optimizer` was built with."""
    return optimizer._get_variable_index(variable)


def get_adam_moments(
    optimizer: keras.optimizers.Adam, variable: keras.Variable
) -> tuple[keras.Variable, keras.Variable]:
    """Returns Adam's first and second moment estimates for `variable`."""
    index = get_variable_index(optimizer, variable)
    return optimizer._momentums[index], optimizer._velocities[index]


def mark_lower_is_better(metric: keras.Metric) -> None:
    """Makes callbacks such as `EarlyStopping` minimise `metric` in their automatic mode."""
    metric._direction = "down"
