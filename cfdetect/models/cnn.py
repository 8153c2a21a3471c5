"""The CNN of the reference paper, which `docs/paper.md` cites and reproduces."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import keras
from keras import layers, ops

from cfdetect.errors import InputError, build_unknown_name_error
from cfdetect.layers import PilotProjection
from cfdetect.models.precision import select_dtype_policy
from cfdetect.models.tensor import Tensor
from cfdetect.scenario import Scenario
from cfdetect.validation import validate_format_version, validate_integer

FORMAT_VERSION = 1

# The largest dense kernel. Training holds five copies of it.
MAX_KERNEL_WEIGHTS = 250_000_000
_MAX_LAYER_WIDTH = 8192
_MAX_KERNEL_SIZE = 32
_MIN_MEAN_PROJECTION = 1e-30

# The authors divide the projection by the square root of their transmit power, 0.2 W.
_AUTHORS_SCALE = 1 / math.sqrt(0.2)


def _normalize_per_ap(projection: Tensor) -> Tensor:
    mean = ops.mean(projection, axis=(1, 2), keepdims=True)
    return projection / ops.maximum(mean, _MIN_MEAN_PROJECTION)


INPUT_SCALINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "linear": lambda projection: projection * _AUTHORS_SCALE,
    "log": lambda projection: ops.log(1 + projection * _AUTHORS_SCALE),
    "per-ap": _normalize_per_ap,
}
ACTIVATIONS = ("relu", "leaky_relu", "elu", "silu", "tanh")
BATCH_NORMS = ("authors", "paper", "none")


@dataclasses.dataclass(frozen=True)
class CnnOptions:
    """The network's architecture. The defaults are the paper's, as its authors' code builds it.

    Attributes:
        filters: the number of filters in each convolution.
        kernel_size: along the user axis, and along the antenna axis up to the antenna count.
        units: the width of each hidden dense layer.
        activation: of every hidden layer.
        batch_norm: `authors` puts it after the hidden dense layers. `paper` follows the paper's
            figure, with it after every layer, the last included. `none` omits it.
        input_scaling: for the projection C, `linear` is C/√0.2, `log` is ln(1 + C/√0.2), and
            `per-ap` is C over its mean at that AP, which makes the scale of `y` irrelevant.
        mixed_precision: whether hidden layers multiply in bfloat16 on hardware where that is
            faster. Weights, the projection, statistics and the last layer stay in float32.
    """

    filters: Sequence[int] = (128, 64, 32)
    kernel_size: int = 2
    units: Sequence[int] = (500, 500)
    activation: str = "relu"
    batch_norm: str = "authors"
    input_scaling: str = "linear"
    mixed_precision: bool = True

    def __post_init__(self) -> None:
        for name in ("filters", "units"):
            widths = getattr(self, name)
            if not isinstance(widths, list | tuple):
                raise InputError(f"{name} must be a list with a width for each layer: {widths!r}")
            vars(self)[name] = tuple(
                validate_integer(name, width, maximum=_MAX_LAYER_WIDTH) for width in widths
            )
        vars(self)["kernel_size"] = validate_integer(
            "kernel_size", self.kernel_size, maximum=_MAX_KERNEL_SIZE
        )
        for name, choices in (
            ("activation", ACTIVATIONS),
            ("batch_norm", BATCH_NORMS),
            ("input_scaling", tuple(INPUT_SCALINGS)),
        ):
            if getattr(self, name) not in choices:
                raise build_unknown_name_error(name, getattr(self, name), choices)

    def to_dict(self) -> dict[str, object]:
        """Returns the options under their keys in model files and checkpoints."""
        return {
            "filters": self.filters,
            "kernel_size": self.kernel_size,
            "units": self.units,
            "activation": self.activation,
            "batch_norm": self.batch_norm,
            "input_scaling": self.input_scaling,
            "mixed_precision": self.mixed_precision,
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """Reads the output of `to_dict`."""
        return cls(
            filters=stored["filters"],
            kernel_size=stored["kernel_size"],
            units=stored["units"],
            activation=stored["activation"],
            batch_norm=stored["batch_norm"],
            input_scaling=stored["input_scaling"],
            mixed_precision=stored["mixed_precision"],
        )


@keras.saving.register_keras_serializable("cfdetect")
class Cnn(keras.Model):
    """Pilot projection, convolutions with the APs as channels, then dense layers.

    Input: `y`, `[slot, ap, symbol, antenna, 2]`, real and imaginary parts last, noise power 1.
    Output: logits `[slot, user]`, in float32.

    A saved file holds the scenario and the options in place of the layers' configuration, so the
    machine that loads it chooses its own precision.
    """

    def __init__(
        self, scenario: Scenario, options: CnnOptions, seed: int | None = None, name: str = "cnn"
    ) -> None:
        if scenario.window_length > scenario.pilot_length:
            raise InputError(
                f"the CNN takes pilot_length={scenario.pilot_length} symbols, but this scenario's "
                f"delays give window_length={scenario.window_length}: set cyclic_prefix to true, "
                "or use 'unfolded'"
            )
        shape = (scenario.num_aps, scenario.pilot_length, scenario.num_antennas, 2)
        y = keras.Input(shape, dtype="float32", name="y")
        projection = PilotProjection(scenario.build_pilot_matrix())(y)
        logits = _build_network(INPUT_SCALINGS[options.input_scaling](projection), options, seed)
        super().__init__(y, logits, name=name)
        # A user's global policy would otherwise cast the input `y` to a lower precision.
        self.dtype_policy = "float32"
        self.scenario = scenario
        self.options = options

    @property
    def input_signature(self) -> dict[str, tuple[int | None, ...]]:
        """The shape of each float32 input by name, with None for a dynamic axis."""
        return {"y": tuple(self.inputs[0].shape)}

    def count_params(self) -> int:
        """Returns the parameter count without the constant pilot matrix, as the authors do."""
        return super().count_params() - 2 * self.scenario.pilot_length * self.scenario.num_users

    def get_config(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "name": self.name,
            "scenario": self.scenario.to_dict(),
            "options": self.options.to_dict(),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: object = None) -> Self:
        validate_format_version("the CNN", config["format_version"], FORMAT_VERSION)
        scenario = Scenario.from_dict(config["scenario"])
        return cls(scenario, CnnOptions.from_dict(config["options"]), name=config["name"])


def build_cnn(scenario: Scenario, seed: int | None = None, **options: Any) -> Cnn:
    """Builds an untrained CNN for the scenario's pilot matrix and sizes.

    Args:
        scenario: fixes the pilot matrix and the numbers of APs, antennas and users.
        seed: of the initial weights. The default is Keras's global seed.
        **options: fields of `CnnOptions`.

    Returns:
        A model from `y` `[slot, ap, symbol, antenna, 2]` to logits `[slot, user]`, not compiled.

    Raises:
        InputError: if an option is invalid, or a dense kernel exceeds `MAX_KERNEL_WEIGHTS`.
    """
    option_names = [field.name for field in dataclasses.fields(CnnOptions)]
    for name in options:
        if name not in option_names:
            raise build_unknown_name_error("CNN option", name, option_names)
    seed = None if seed is None else validate_integer("seed", seed, minimum=0)
    return Cnn(scenario, CnnOptions(**options), seed)


def _build_network(x: Tensor, options: CnnOptions, seed: int | None) -> Tensor:
    """Maps the scaled projection `[slot, antenna, user, ap]` to logits `[slot, user]`."""
    _, num_antennas, num_users, _ = x.shape
    policy = select_dtype_policy() if options.mixed_precision else "float32"
    initializers = (
        keras.initializers.GlorotUniform(None if seed is None else (seed + layer) % 2**31)
        for layer in range(len(options.filters) + len(options.units) + 1)
    )

    def apply_dense(x: Tensor, units: int, dtype: str) -> Tensor:
        if x.shape[-1] * units > MAX_KERNEL_WEIGHTS:
            raise InputError(
                f"a dense layer of this CNN would have {x.shape[-1] * units:,} weights, and the "
                f"limit is {MAX_KERNEL_WEIGHTS:,}: use fewer filters, or the unfolded model"
            )
        return layers.Dense(units, kernel_initializer=next(initializers), dtype=dtype)(x)

    for filters in options.filters:
        x = layers.Conv2D(
            filters,
            (min(options.kernel_size, num_antennas), options.kernel_size),
            padding="same",
            data_format="channels_last",
            kernel_initializer=next(initializers),
            dtype=policy,
        )(x)
        if options.batch_norm == "paper":
            x = layers.BatchNormalization(dtype=policy)(x)
        x = layers.Activation(options.activation, dtype=policy)(x)
    x = layers.Flatten("channels_last", dtype=policy)(x)
    for units in options.units:
        x = apply_dense(x, units, policy)
        if options.batch_norm != "none":
            x = layers.BatchNormalization(dtype="float32")(x)
        x = layers.Activation(options.activation, dtype="float32")(x)
    x = apply_dense(x, num_users, "float32")
    return layers.BatchNormalization(dtype="float32")(x) if options.batch_norm == "paper" else x
