"""The paper's preprocessing. It uses real `keras.ops` alone, so that it exports."""

from typing import Any

import keras
import numpy as np
from keras import ops
from numpy.typing import ArrayLike

from cfdetect.errors import InputError
from cfdetect.layers.arguments import validate_dtype, validate_not_trainable
from cfdetect.layers.base import disable_autograph, register
from cfdetect.slots import convert_to_complex, convert_to_real, validate_pilots


@register
class PilotProjection(keras.layers.Layer):
    """Correlates the received symbols with each user's pilot: |φ_kᴴ y| / ‖φ_k‖².

    `pilots` is complex, `[symbol, user]`, and is stored as a non-trainable weight.

    Input: `[slot, ap, symbol, antenna, 2]`, real and imaginary parts last. A complex array
    without that axis is converted.
    Output: `[slot, antenna, user, ap]`, float32 under any mixed-precision policy.
    """

    def __init__(self, pilots: ArrayLike, **kwargs: Any) -> None:
        validate_dtype("PilotProjection", kwargs.pop("dtype", None))
        validate_not_trainable("PilotProjection", kwargs.get("trainable"))
        super().__init__(dtype="float32", **kwargs)
        parts = convert_to_real(validate_pilots(pilots))
        self.pilot_matrix = self.add_weight(
            name="pilots", shape=parts.shape, initializer="zeros", trainable=False
        )
        self.pilot_matrix.assign(parts)
        self.built = True

    @disable_autograph
    def __call__(self, symbols: Any, **kwargs: Any) -> Any:
        if isinstance(symbols, np.ndarray | list | tuple):
            array = np.asarray(symbols)
            symbols = (
                convert_to_real(array) if np.iscomplexobj(array) else np.asarray(array, np.float32)
            )
        return super().__call__(symbols, **kwargs)

    @property
    def pilots(self) -> np.ndarray:
        """The pilot matrix, complex `[symbol, user]`."""
        return convert_to_complex(ops.convert_to_numpy(self.pilot_matrix))

    def get_config(self) -> dict[str, Any]:
        return {"name": self.name, "pilots": convert_to_real(self.pilots).tolist()}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> PilotProjection:
        return cls(**{**config, "pilots": convert_to_complex(config["pilots"])})

    def compute_output_shape(self, shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        length, user_count, _ = self.pilot_matrix.shape
        if len(shape) != 5 or shape[4] != 2 or shape[2] not in (None, length):
            raise InputError(
                f"symbols must be real, [slot, ap, {length}, antenna, 2], not {tuple(shape)}"
            )
        return shape[0], shape[3], user_count, shape[1]

    def call(self, symbols: keras.KerasTensor) -> keras.KerasTensor:
        _, antenna_count, user_count, ap_count = self.compute_output_shape(symbols.shape)
        normalized = self.pilot_matrix / ops.sum(
            ops.square(self.pilot_matrix), axis=(0, 2), keepdims=True
        )
        real, imag = normalized[..., 0], normalized[..., 1]
        rows = ops.reshape(ops.transpose(symbols, (0, 3, 1, 2, 4)), (-1, 2 * normalized.shape[0]))
        power = sum(
            ops.square(ops.matmul(rows, ops.reshape(ops.stack(pair, axis=1), (-1, user_count))))
            for pair in ((real, imag), (-imag, real))
        )
        # The derivative of the square root is infinite at 0, which an AP in outage produces.
        is_zero = ops.equal(power, 0.0)
        magnitude = ops.where(is_zero, 0.0, ops.sqrt(ops.where(is_zero, 1.0, power)))
        return ops.swapaxes(ops.reshape(magnitude, (-1, antenna_count, ap_count, user_count)), 2, 3)
