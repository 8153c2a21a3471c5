"""The unfolded network as a Keras model."""

import dataclasses
import functools
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

import keras
import numpy as np
from keras import ops

from cfdetect.atomic import PathLike
from cfdetect.errors import InputError, build_unknown_name_error
from cfdetect.models.packing import read_packed_model, write_packed_model
from cfdetect.models.tensor import Tensor
from cfdetect.models.unfolded import hermitian
from cfdetect.models.unfolded.denoiser import Denoisers, LayerState, denoise
from cfdetect.models.unfolded.physics import (
    DenoiserGates,
    GaussianInference,
    Observation,
    project_residual,
    subtract_estimates,
)
from cfdetect.models.unfolded.selection import CandidateSet, refine_selected_slots
from cfdetect.scenario import Scenario
from cfdetect.slots import convert_to_real
from cfdetect.validation import validate_format_version, validate_integer

FORMAT_VERSION = 1
PRETRAINED_WEIGHTS_PATH = Path(__file__).parents[2] / "weights" / "unfolded.npz"

# The exact layers form two stages. A slot skips a stage if the total entropy of its log-odds is
# below that stage's threshold. The stage's weight rises linearly to 1 at 1.2 times the threshold.
_ENTROPY_THRESHOLDS_NATS = (0.75, 2.5)
_ENTROPY_RAMP_SLOPE = 5
# On the candidates, offsets are searched before every second layer.
_CANDIDATE_SEARCH_INTERVAL = 2
# The active users per symbol between which a slot becomes busy.
_BUSY_LOAD_RAMP = (0.3, 0.4)
_MAX_OPTION_VALUE = 64
_DAMPING_BIAS = 1.4
_MAX_NOISE_POWER = 2.0
# Added to the loss weight of the last layer of screening, message passing and each exact stage.
_STAGE_OUTPUT_WEIGHTS = (0.5, 1, 2, 2)

type UnfoldedInputs = dict[str, Tensor] | Tensor


@dataclasses.dataclass(frozen=True)
class UnfoldedOptions:
    """The network's size. The defaults are those of the pretrained weights.

    Attributes:
        screening_depth: the number of AMP layers on all users.
        depth: the number of further AMP layers, on the candidate set.
        exact_depth: the number of exact Gaussian inference layers, for high-entropy slots.
        width: the hidden features per link in screening. Later layers have twice as many, and a
            user's hidden state three times as many.
    """

    screening_depth: int = 5
    depth: int = 7
    exact_depth: int = 6
    width: int = 8

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            vars(self)[name] = validate_integer(name, value, maximum=_MAX_OPTION_VALUE)

    def to_dict(self) -> dict[str, object]:
        """Returns the options under their keys in model files and checkpoints."""
        return {
            "screening_depth": self.screening_depth,
            "depth": self.depth,
            "exact_depth": self.exact_depth,
            "width": self.width,
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """Reads the output of `to_dict`."""
        return cls(
            screening_depth=stored["screening_depth"],
            depth=stored["depth"],
            exact_depth=stored["exact_depth"],
            width=stored["width"],
        )


@keras.saving.register_keras_serializable("cfdetect")
class Unfolded(keras.Model):
    """A blind detector for any sizes and pilots, alternating model-based and learned steps.

    Input: a dict of `y` `[slot, ap, symbol, antenna, 2]` and `pilots` `[symbol, user, 2]`, real and
    imaginary parts last. A model built for a scenario also accepts `y` alone.
    Output: log-odds `[slot, user]`. With `training=True` it is a dict, which `compute_loss` reads.

    The attribute names `screening`, `passing` and `exact` determine the paths in `.keras` files.

    Attributes:
        skips_busy_slots: whether the exact layers are skipped where `_compute_idle_weight` is 0.
            It is set for the pretrained weights, and absent from the files of release 0.1.0.
    """

    # The shape of each float32 input by name, with None for a dynamic axis.
    input_signature: ClassVar[dict[str, tuple[int | None, ...]]] = {
        "y": (None, None, None, None, 2),
        "pilots": (None, None, 2),
    }
    _limits_candidates = False
    # The additional kernels of the AMP layers and of the exact layers.
    _amp_offset_kernels: ClassVar[tuple[str, ...]] = ()
    _exact_offset_kernels: ClassVar[tuple[str, ...]] = ()

    def __init__(
        self,
        scenario: Scenario | None,
        options: UnfoldedOptions,
        seed: int | None = None,
        name: str = "unfolded",
    ) -> None:
        super().__init__(name=name, dtype="float32")
        self.scenario, self.options = scenario, options
        self.skips_busy_slots = False
        self._invert = hermitian.invert_packed
        self.user_width = width = 3 * options.width
        seeds = [None if seed is None else (100 * seed + 10 * n) % 2**30 + 1 for n in range(3)]
        screening_width, candidate_width = options.width, 2 * options.width
        create_layers = functools.partial(Denoisers, offset_kernels=self._amp_offset_kernels)
        self.screening = create_layers(
            options.screening_depth, screening_width, width, seeds[0], neighbours=False
        )
        self.passing = create_layers(
            options.depth, candidate_width, width, seeds[1], neighbours=True
        )
        self.exact = Denoisers(
            options.exact_depth,
            candidate_width,
            width,
            seeds[2],
            neighbours=True,
            offset_kernels=self._exact_offset_kernels,
        )
        self.built = True
        # XLA would compile again for every size, and is no faster here.
        self.supports_jit = False

    def call(self, inputs: UnfoldedInputs, training: bool = False) -> Tensor | dict[str, Tensor]:
        observation = self._build_observation(inputs)
        screening_logits, observation, state, _ = _pass_messages(
            self.screening, observation, LayerState.initialize(observation, self.user_width)
        )
        candidates = CandidateSet(observation, state, self._limits_candidates and not training)
        observation, state = candidates.gather_candidates()
        candidate_logits, observation, state, gates = _pass_messages(
            self.passing, observation, state, _CANDIDATE_SEARCH_INTERVAL
        )
        candidate_logits += self._refine(
            0, training, observation, _update_powers(observation, state, gates)
        )
        if training:
            return {
                "layers": ops.stack(
                    screening_logits
                    + [candidates.scatter_logits(logits) for logits in candidate_logits]
                )
            }
        return candidates.scatter_logits(candidate_logits[-1])

    def compute_output_spec(
        self, inputs: UnfoldedInputs, training: bool = False
    ) -> keras.KerasTensor:
        y, pilots = self._unpack_inputs(inputs)
        return keras.KerasTensor((y.shape[0], pilots.shape[1]))

    def compute_loss(
        self,
        x: Tensor = None,
        y: Tensor = None,
        y_pred: Tensor = None,
        sample_weight: Tensor = None,
        training: bool = True,
    ) -> Tensor:
        """Returns the compiled loss; in training, its weighted sum over all layers' logits."""
        if not isinstance(y_pred, dict):
            return super().compute_loss(x, y, y_pred, sample_weight, training)
        logits = y_pred["layers"]
        weight = self._compute_layer_weights() * _compute_slot_weights(logits[-1])
        if sample_weight is not None:
            weight *= ops.reshape(ops.cast(sample_weight, "float32"), (1, -1))
        labels = ops.broadcast_to(ops.cast(y, "float32"), ops.shape(logits))
        return super().compute_loss(x, labels, logits, weight, training)

    def compute_metrics(
        self, x: Tensor, y: Tensor, y_pred: Tensor, sample_weight: Tensor = None
    ) -> Tensor:
        logits = y_pred["layers"][-1] if isinstance(y_pred, dict) else y_pred
        return super().compute_metrics(x, y, logits, sample_weight)

    def get_config(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "name": self.name,
            "scenario": self.scenario and self.scenario.to_dict(),
            "options": self.options.to_dict(),
        } | ({"skips_busy_slots": True} if self.skips_busy_slots else {})

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: object = None) -> Self:
        validate_format_version("the unfolded model", config["format_version"], FORMAT_VERSION)
        scenario = config["scenario"] and Scenario.from_dict(config["scenario"])
        model = cls(scenario, UnfoldedOptions.from_dict(config["options"]), name=config["name"])
        model.skips_busy_slots = bool(config.get("skips_busy_slots"))
        return model

    def create_portable_copy(self) -> Self:
        """Returns a copy that avoids the matrix inverse operation, which ONNX and LiteRT lack."""
        copy = type(self)(None, self.options)
        copy.set_weights(self.get_weights())
        copy.skips_busy_slots = self.skips_busy_slots
        copy._invert = hermitian.invert_gauss_jordan
        return copy

    def _build_observation(self, inputs: UnfoldedInputs) -> Observation:
        return Observation.from_inputs(*self._unpack_inputs(inputs))

    def _unpack_inputs(self, inputs: UnfoldedInputs) -> tuple[Tensor, Tensor]:
        if isinstance(inputs, dict) and set(inputs) == {"y", "pilots"}:
            y, pilots = inputs["y"], inputs["pilots"]
        elif self.scenario is not None and not keras.tree.is_nested(inputs):
            y, pilots = (
                inputs,
                ops.convert_to_tensor(convert_to_real(self.scenario.build_pilot_matrix())),
            )
        else:
            raise InputError("pass {'y': ..., 'pilots': ...}, or build the model for a scenario")
        if (len(y.shape), y.shape[-1], len(pilots.shape), pilots.shape[-1]) != (5, 2, 3, 2):
            raise InputError(
                "y must be [slot, ap, symbol, antenna, 2] and pilots [symbol, user, 2], both real, "
                f"not {tuple(y.shape)} and {tuple(pilots.shape)}"
            )
        return y, pilots

    def _split_exact_stages(self) -> tuple[range, range]:
        """Returns the layer indices of both exact stages. The first has a third, rounded up."""
        layers = range(self.options.exact_depth)
        split = math.ceil(len(layers) / 3)
        return layers[:split], layers[split:]

    def _refine(
        self, stage_index: int, training: bool, observation: Observation, state: LayerState
    ) -> list[Tensor]:
        """Returns the logits of each exact layer from `stage_index` on; in inference, the last."""
        if not any(self._split_exact_stages()[stage_index:]):
            return []
        entropy = ops.sum(
            _compute_binary_entropy(state.logits) * observation.candidate_weight[:, 0], axis=1
        )
        weight = ops.clip(
            _ENTROPY_RAMP_SLOPE
            * (ops.stop_gradient(entropy) / _ENTROPY_THRESHOLDS_NATS[stage_index] - 1),
            0,
            1,
        )
        if self.skips_busy_slots:
            weight *= _compute_idle_weight(observation, state)
        infer = functools.partial(self._infer_exactly, stage_index, training)
        compute_logits = functools.partial(refine_selected_slots, weight, infer, observation, state)
        if training:  # Tracing the gradient of `ops.cond` takes minutes.
            return compute_logits()
        return [ops.cond(ops.any(weight > 0), lambda: compute_logits()[-1], lambda: state.logits)]

    def _infer_exactly(
        self, stage_index: int, training: bool, observation: Observation, state: LayerState
    ) -> list[Tensor]:
        inference, logits = GaussianInference(observation, self._invert), []
        kernels = self.exact.unstack_kernels()
        for layer in self._split_exact_stages()[stage_index]:
            assert state.statistics is not None
            statistics = inference.compute_statistics(state.statistics, state.power, state.noise)
            state, gates = denoise(kernels[layer], observation, statistics, state)
            state = _update_powers(observation, state, gates)
            logits.append(state.logits)
        return logits + self._refine(stage_index + 1, training, observation, state)

    def _compute_layer_weights(self) -> np.ndarray:
        """Returns loss weights `[layer, 1]`, larger for later layers and for stage outputs."""
        stage_depths = map(len, self._split_exact_stages())
        stage_ends = np.cumsum([self.options.screening_depth, self.options.depth, *stage_depths])
        weights = np.arange(1, stage_ends[-1] + 1, dtype=np.float32) ** 4
        weights *= 10 / weights.sum()
        weights[stage_ends - 1] += _STAGE_OUTPUT_WEIGHTS
        return weights[:, None]


def build_unfolded(
    scenario: Scenario | None = None, seed: int | None = None, **options: int
) -> Unfolded:
    """Builds an untrained unfolded network.

    Args:
        scenario: if given, the model also accepts `y` alone, as `Simulator.dataset` yields it.
        seed: of the initial weights. The default is Keras's global seed.
        **options: fields of `UnfoldedOptions`.

    Returns:
        The model, not compiled.

    Raises:
        InputError: if an option is unknown or out of range, or `seed` is negative.
    """
    for name in options:
        if name not in vars(UnfoldedOptions()):
            raise build_unknown_name_error("unfolded option", name, vars(UnfoldedOptions()))
    seed = None if seed is None else validate_integer("seed", seed, minimum=0)
    return Unfolded(scenario, UnfoldedOptions(**options), seed)


def load_unfolded(
    scenario: Scenario | None = None, path: PathLike = PRETRAINED_WEIGHTS_PATH
) -> Unfolded:
    """Loads an unfolded network, by default with the pretrained weights.

    Args:
        scenario: as for `build_unfolded`.
        path: an `.npz` file written by `pack_unfolded`.

    Returns:
        The model, not compiled.

    Raises:
        InputError: if `path` is missing or is not a packed unfolded model.
    """
    overrides = {"scenario": scenario and scenario.to_dict()}
    return read_packed_model(
        path, "unfolded model", lambda config: Unfolded.from_config(config | overrides)
    )


def pack_unfolded(model: Unfolded, path: PathLike) -> None:
    """Writes the config and weights of `model` to the `.npz` file `path`, for `load_unfolded`."""
    write_packed_model(path, model.get_config(), model.get_weights())


def _pass_messages(
    layers: Denoisers, observation: Observation, state: LayerState, search_interval: int = 1
) -> tuple[list[Tensor], Observation, LayerState, DenoiserGates]:
    """Runs AMP layers. Returns each layer's logits, and the final observation, state and gates."""
    logits = []
    for index, kernels in enumerate(layers.unstack_kernels()):
        if index % search_interval == 0:
            observation, estimate = observation.search_offsets(state.estimate, state.residual)
            state = state._replace(estimate=estimate)
        statistics = project_residual(observation, state.estimate, state.residual)
        state, gates = denoise(kernels, observation, statistics, state)
        shrinkage, derivative = observation.compute_shrinkage(
            statistics, gates, kernels.get("component_out")
        )
        estimate, residual = subtract_estimates(
            observation,
            statistics.matched_output,
            state.estimate,
            state.residual,
            shrinkage=shrinkage,
            derivative=derivative,
            damping=ops.sigmoid(observation.average_over_users(gates.damping) + _DAMPING_BIAS),
        )
        power = gates.shrinkage * statistics.energy
        state = state._replace(power=power, estimate=estimate, residual=residual)
        logits.append(state.logits)
    return logits, observation, state, gates


def _update_powers(observation: Observation, state: LayerState, gates: DenoiserGates) -> LayerState:
    """Updates the link and noise powers for the next exact layer."""
    statistics = state.statistics
    assert statistics is not None
    damping = ops.sigmoid(2 * gates.link_update + 1)
    target_power = gates.shrinkage * (statistics.energy + statistics.interference_plus_noise / 2)
    noise = (
        statistics.noise * 2 * ops.sigmoid(2 * observation.average_over_users(gates.noise) - 0.3)
    )
    return state._replace(
        power=ops.minimum(
            state.power + damping * (target_power - state.power), 2 * observation.pilot_length_float
        ),
        noise=ops.minimum(noise, _MAX_NOISE_POWER),
    )


def _compute_idle_weight(observation: Observation, state: LayerState) -> Tensor:
    """Returns 0 for a busy slot of a network with no more users than symbols, else 1, `[slot]`.

    There, noise and one more active user explain the few unoccupied dimensions equally well, so
    the exact layers' noise estimate collapses. Message passing alone is accurate.
    """
    length = observation.pilot_length_float
    load = ops.sum(ops.sigmoid(state.logits) * observation.candidate_weight[:, 0], axis=1) / length
    low, high = _BUSY_LOAD_RAMP
    weight = ops.clip((high - ops.stop_gradient(load)) / (high - low), 0, 1)
    return ops.maximum(weight, ops.cast(observation.total_user_count > length, "float32"))


def _compute_binary_entropy(logits: Tensor) -> Tensor:
    """Returns the entropy in nats of Bernoulli variables with log-odds `logits`."""
    magnitude = ops.abs(logits)
    return ops.log(1 + ops.exp(-magnitude)) + magnitude * ops.sigmoid(-magnitude)


def _compute_slot_weights(logits: Tensor) -> Tensor:
    """Returns loss weights `[slot]` that prevent high-entropy slots from dominating the loss.

    The weights depend on the received signal and not on the labels, so the logits stay calibrated.
    """
    return ops.sqrt(
        0.02 / (ops.stop_gradient(ops.mean(_compute_binary_entropy(logits), axis=1)) + 0.002)
    )
