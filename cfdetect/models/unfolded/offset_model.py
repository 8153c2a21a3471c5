"""The unfolded network for users with delays, frequency offsets or multipath."""

from typing import ClassVar, Self

import keras

from cfdetect.atomic import PathLike
from cfdetect.models.packing import read_packed_model
from cfdetect.models.tensor import Tensor
from cfdetect.models.unfolded.model import PRETRAINED_WEIGHTS_PATH, Unfolded, UnfoldedInputs
from cfdetect.models.unfolded.offset_search import OffsetObservation, SearchSpace

PRETRAINED_OFFSET_WEIGHTS_PATH = PRETRAINED_WEIGHTS_PATH.with_stem("unfolded_offsets")


@keras.saving.register_keras_serializable("cfdetect")
class OffsetUnfolded(Unfolded):
    """`Unfolded` with each user's dictionary columns tied together, and a search between layers.

    Input: a dict of `y` `[slot, ap, symbol, antenna, 2]` and the arrays of
    `PilotDictionary.get_model_inputs`.
    Output: log-odds `[slot, user]`.
    """

    input_signature: ClassVar[dict[str, tuple[int | None, ...]]] = {
        "y": (None, None, None, None, 2),
        "columns": (None, None, None, 2),
        "coefficients": (None, None, None, 2),
        "component_power": (None,),
    }
    _limits_candidates = True
    _amp_offset_kernels = ("link_offset", "user_offset", "component_out")
    _exact_offset_kernels = ("link_offset", "user_offset")

    @classmethod
    def from_synchronous(cls, model: Unfolded) -> Self:
        """Returns a network with the weights of `model`, and zeros for the offset features."""
        network = cls(None, model.options, name=model.name)
        network.copy_synchronous_weights(model)
        return network

    def copy_synchronous_weights(self, model: Unfolded) -> None:
        """Assigns the weights of `model`, which has the same options, to the shared kernels."""
        for stage in ("screening", "passing", "exact"):
            for name, kernel in getattr(model, stage).kernels.items():
                getattr(self, stage).kernels[name].assign(kernel)

    def compute_output_spec(
        self, inputs: UnfoldedInputs, training: bool = False
    ) -> keras.KerasTensor:
        return keras.KerasTensor((inputs["y"].shape[0], inputs["columns"].shape[2]))

    def _build_observation(self, inputs: dict[str, Tensor]) -> OffsetObservation:
        space = SearchSpace.from_inputs(inputs["coefficients"], inputs["component_power"])
        return OffsetObservation.from_dictionary(inputs["y"], inputs["columns"], space)


def load_offset_unfolded(path: PathLike = PRETRAINED_OFFSET_WEIGHTS_PATH) -> OffsetUnfolded:
    """Loads the network for offsets, by default with the pretrained weights.

    Args:
        path: an `.npz` file written by `pack_unfolded`.

    Raises:
        InputError: if `path` is missing or does not hold such a network.
    """
    return read_packed_model(path, "unfolded model for offsets", OffsetUnfolded.from_config)
