"""Reproducible streams of simulated slots."""

import functools
import hashlib
from collections.abc import Callable, Iterator

import keras
import numpy as np
import tensorflow as tf

from cfdetect.errors import InputError, build_unknown_name_error
from cfdetect.layers import Network
from cfdetect.scenario import Scenario
from cfdetect.simulation.forking import check_not_forked
from cfdetect.slots import Slots, convert_to_complex
from cfdetect.validation import validate_integer

STREAMS = ("train", "validation", "calibration", "adaptation", "test")

# `draw` holds all its slots in memory, and raises InputError above this size.
MAX_DRAW_BYTES = 2**33
# Changing either of these changes every slot.
_MAX_BLOCK_SIZE = 64
_MAX_ELEMENTS_PER_BLOCK = 2**25


class Simulator:
    """One stream of a scenario's slots.

    A slot depends on (scenario, seed, stream, index) alone: slots are drawn in blocks whose size
    the scenario fixes, each from its own seed, and then rebatched. So `draw`, `batches` and
    `dataset` all give the same slots, and calling one again gives them again. For slots that a
    model has not trained on, use another `stream`.

    Args:
        scenario: The network to simulate.
        seed: A non-negative integer.
        stream: One of `STREAMS`, which are mutually independent.

    Raises:
        InputError: If an argument is invalid.

    >>> Simulator(Scenario.preset("short"), seed=1).draw(3).y.shape
    (3, 20, 16, 1)
    """

    def __init__(self, scenario: Scenario, seed: int = 0, stream: str = "train") -> None:
        if not isinstance(scenario, Scenario):
            raise InputError(f"expected a Scenario, such as Scenario.preset('paper'): {scenario!r}")
        if stream not in STREAMS:
            raise build_unknown_name_error("stream", stream, STREAMS)
        self.scenario, self.seed, self.stream = scenario, validate_integer("seed", seed, 0), stream
        self.pilots = scenario.build_pilot_matrix()
        self.pilots.flags.writeable = False
        self._block_size = _compute_block_size(scenario)
        self._stream_seed = derive_stream_seed(self.seed, stream)

    def draw(self, num_slots: int, start: int = 0) -> Slots:
        """Returns `num_slots` slots from index `start` on, as NumPy arrays.

        Raises:
            InputError: If the slots exceed `MAX_DRAW_BYTES`, or the process was forked after
                TensorFlow started.
        """
        s, num_slots = self.scenario, validate_integer("num_slots", num_slots, 0)
        byte_count = (
            4 * num_slots * s.num_aps * (2 * s.window_length * s.num_antennas + s.num_users)
        )
        if byte_count > MAX_DRAW_BYTES:
            raise InputError(
                f"{num_slots:,} slots take {byte_count / 2**30:,.0f} GiB, and draw's limit is "
                f"{MAX_DRAW_BYTES // 2**30}: use batches or dataset"
            )
        return next(self.batches(num_slots or 1, num_slots or 1, start))[:num_slots]

    def batches(self, num_slots: int, batch_size: int, start: int = 0) -> Iterator[Slots]:
        """Yields the same slots as `draw`, at most `batch_size` at a time."""
        start = validate_integer("start", start, 0)
        stop = start + validate_integer("num_slots", num_slots, 0)
        batch_size = validate_integer("batch_size", batch_size)
        check_not_forked()
        draw_block = _build_block_function(self.scenario)

        @functools.lru_cache(maxsize=1)
        def get_block(index: int) -> dict[str, np.ndarray]:
            check_not_forked()
            drawn = draw_block(tf.constant([self._stream_seed, index], tf.int64))
            return {name: np.asarray(tensor) for name, tensor in drawn.items()}

        for first_index in range(start, stop, batch_size):
            count = min(batch_size, stop - first_index)
            arrays = {
                name: np.empty((count, *array.shape[1:]), array.dtype)
                for name, array in get_block(first_index // self._block_size).items()
            }
            filled_count = 0
            while filled_count < count:
                index, offset = divmod(first_index + filled_count, self._block_size)
                copy_count = min(self._block_size - offset, count - filled_count)
                for name, array in get_block(index).items():
                    arrays[name][filled_count : filled_count + copy_count] = array[
                        offset : offset + copy_count
                    ]
                filled_count += copy_count
            y = convert_to_complex(arrays.pop("symbols"))
            yield Slots(y, self.pilots, activity_prob=self.scenario.activity_prob, **arrays)

    def dataset(self, batch_size: int = 256, start: int = 0) -> tf.data.Dataset:
        """Returns an infinite stream of (symbols, activity) for `model.fit`, from slot `start` on.

        Both are float32: `[slot, ap, symbol, antenna, 2]` and `[slot, user]`.
        """
        batch_size, start = (
            validate_integer("batch_size", batch_size),
            validate_integer("start", start, 0),
        )
        check_not_forked()
        network = Network(self.scenario, self._block_size)

        def draw_block(index: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            symbols, activity = _select_supervised_pair(
                network(tf.stack([self._stream_seed, index]))
            )
            skip_count = tf.maximum(start - index * self._block_size, 0)
            return symbols[skip_count:], activity[skip_count:]

        return disable_autotuning(
            tf.data.Dataset.counter(start // self._block_size)
            .map(draw_block, num_parallel_calls=tf.data.AUTOTUNE, deterministic=True)
            .rebatch(batch_size, drop_remainder=True)
            .prefetch(2)
        )

    def as_model(self, num_slots: int) -> keras.Model:
        """Returns the layers as a model from an int64 seed `[2]` to (symbols, activity)."""
        seed = keras.Input(batch_shape=(2,), dtype="int64", name="seed")
        network = Network(self.scenario, validate_integer("num_slots", num_slots))
        model = keras.Model(seed, _select_supervised_pair(network(seed)), name="simulator")
        model.supports_jit = False
        return model


def disable_autotuning(dataset: tf.data.Dataset) -> tf.data.Dataset:
    """Disables the autotuner, whose thread sleeps for up to a minute at the end of `fit`.

    A parallel map then uses every core.
    """
    options = tf.data.Options()
    options.autotune.enabled = False
    return dataset.with_options(options)


def derive_stream_seed(seed: int, stream: str) -> int:
    """Returns the first integer of every block's seed. The block's index is the second."""
    digest = hashlib.sha256(f"{seed} {stream}".encode()).digest()
    return int.from_bytes(digest[:8], "little", signed=True)


def _compute_block_size(s: Scenario) -> int:
    """Returns the number of slots per block. Changing this rule changes every slot."""
    elements_per_slot = (
        s.num_aps * max(s.num_users, s.num_antennas) * max(s.window_length, s.num_antennas)
    )
    elements_per_slot *= s.num_paths
    return min(max(_MAX_ELEMENTS_PER_BLOCK // elements_per_slot, 1), _MAX_BLOCK_SIZE)


@functools.lru_cache(maxsize=8)
def _build_block_function(scenario: Scenario) -> Callable[[tf.Tensor], dict[str, tf.Tensor]]:
    """Returns a function from a seed to a block of slots.

    It runs inside `tf.data`, like `dataset`, because sums are otherwise reordered and rounded
    differently.
    """
    network = Network(scenario, _compute_block_size(scenario), with_offsets=True)

    def draw(seed: tf.Tensor) -> dict[str, tf.Tensor]:
        return tf.data.Dataset.from_tensors(seed).map(network).get_single_element()

    return tf.function(draw, autograph=False).get_concrete_function(tf.TensorSpec([2], tf.int64))


def _select_supervised_pair(slots: dict[str, tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor]:
    return slots["symbols"], keras.ops.cast(slots["active"], "float32")
