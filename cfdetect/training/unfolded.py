"""Training of the unfolded network: pretraining on random scenarios, and fine-tuning on one."""

import functools
import itertools
from collections.abc import Iterator

import keras
import numpy as np
import tensorflow as tf

from cfdetect.atomic import PathLike
from cfdetect.errors import InputError
from cfdetect.layers import Network
from cfdetect.models import MissRate, OffsetUnfolded, Soap, Unfolded
from cfdetect.offsets import PilotDictionary
from cfdetect.simulation.random_offsets import sample_offset_scenario
from cfdetect.simulation.random_scenarios import estimate_slot_cost, sample_training_scenario
from cfdetect.simulation.simulator import derive_stream_seed, disable_autotuning
from cfdetect.slots import convert_to_real
from cfdetect.training.resumable import History, count_batches, fit_on_scenario, fit_resumably
from cfdetect.validation import validate_float, validate_integer

PRETRAINING_STEPS = 50_000
# The offset search starts from the pretrained synchronous weights.
OFFSET_PRETRAINING_STEPS = 2400
OFFSET_LEARNING_RATE = 6e-4

# A batch holds _BATCH_COST / estimate_slot_cost(scenario) slots of one scenario.
_BATCH_COST = 90
_MAX_BATCH_SIZE = 7
# Building a scenario's layers takes as long as a training step, so each scenario supplies several
# batches, interleaved with those of the other scenarios in its cycle.
_SCENARIOS_PER_CYCLE = 16
_BATCHES_PER_SCENARIO = 3
_MAX_WARMUP_STEPS = 200
_GRADIENT_CLIP_NORM = 0.2
_MAX_VALIDATION_BATCHES = 128
_CHECKPOINT_STEPS = 2000
_OFFSET_CHECKPOINT_STEPS = 1200
# Part of the recipe of the pretrained weights. Detection also uses spacings between these.
_HYPOTHESIS_STEPS = (1 / 64, 1 / 32, 1 / 16, 1 / 8, 1 / 4, 1 / 2)

# (the model's inputs by name, activity)
type PretrainingBatch = tuple[dict[str, np.ndarray], np.ndarray]


def compile_unfolded(
    model: Unfolded, learning_rate: float, steps: int, false_alarm: float = 1e-3
) -> None:
    """Compiles `model` with SOAP, binary cross-entropy and `MissRate(false_alarm)`.

    The learning rate warms up to `learning_rate`, then follows a cosine decay to 0 at `steps`.
    """
    warmup_steps = min(steps // 10, _MAX_WARMUP_STEPS)
    peak_learning_rate = validate_float("learning_rate", learning_rate, 1e-9, 1)
    schedule = keras.optimizers.schedules.CosineDecay(
        0.0, steps - warmup_steps, warmup_target=peak_learning_rate, warmup_steps=warmup_steps
    )
    with model.distribute_strategy.scope():
        model.compile(
            Soap(schedule, global_clipnorm=_GRADIENT_CLIP_NORM),
            keras.losses.BinaryCrossentropy(from_logits=True),
            metrics=[MissRate(false_alarm)],
        )


def train_unfolded(
    model: Unfolded,
    path: PathLike,
    num_slots: int = 40_000,
    *,
    batch_size: int = 4,
    learning_rate: float = 3e-4,
    false_alarm: float = 1e-3,
    seed: int = 0,
    validation_slots: int = 1000,
    checkpoint_slots: int = 8000,
    progress: bool = True,
) -> History:
    """Trains on simulated slots of the model's scenario, or resumes from `path`.

    The arguments and the result are those of `train_cnn`. The default `learning_rate` suits
    fine-tuning a model from `load_unfolded(scenario)`. It decays to 0 at `num_slots`, so a
    finished run cannot be extended.

    Raises:
        InputError: as for `train_cnn`, or if the model has no scenario.
    """
    if model.scenario is None:
        raise InputError("the model has no scenario to train on: use load_unfolded(scenario)")
    batch_size = validate_integer("batch_size", batch_size, maximum=2**16)
    compile_unfolded(
        model, learning_rate, count_batches("num_slots", num_slots, batch_size), false_alarm
    )
    return fit_on_scenario(
        model,
        path,
        {"num_slots": int(num_slots), "learning_rate": learning_rate, "false_alarm": false_alarm},
        num_slots=num_slots,
        batch_size=batch_size,
        seed=seed,
        validation_slots=validation_slots,
        checkpoint_slots=checkpoint_slots,
        progress=progress,
    )


def pretrain_unfolded(
    model: Unfolded,
    path: PathLike,
    steps: int = PRETRAINING_STEPS,
    *,
    learning_rate: float = 2e-3,
    seed: int = 0,
    progress: bool = True,
) -> History:
    """Trains on random scenarios, or resumes from `path`.

    Args:
        model: from `build_unfolded` or `load_unfolded`. An `OffsetUnfolded` is trained on
            scenarios with offsets.
        path: the `.keras` checkpoint to write, or to resume from.
        steps: the total number of batches.
        learning_rate: the peak of the schedule.
        seed: of the scenarios and their slots.
        progress: whether to print the device, a progress bar and the validation metrics.

    Returns:
        The step, training loss and validation metrics of each checkpoint.

    Raises:
        InputError: if an argument is out of range, `path` has other settings, or training diverges.
    """
    steps = validate_integer("steps", steps)
    compile_unfolded(model, learning_rate, steps)
    settings = {"steps": steps, "learning_rate": learning_rate, "seed": seed}
    has_offsets = isinstance(model, OffsetUnfolded)
    build_dataset = functools.partial(build_pretraining_dataset, seed, has_offsets=has_offsets)
    return fit_resumably(
        model,
        lambda step: build_dataset("train", step),
        path,
        steps=steps,
        settings=settings | model.options.to_dict(),
        validation=build_dataset("validation", batches_per_scenario=1).take(
            min(steps, _MAX_VALIDATION_BATCHES)
        ),
        checkpoint_steps=_OFFSET_CHECKPOINT_STEPS if has_offsets else _CHECKPOINT_STEPS,
        progress=progress,
    )


def build_pretraining_dataset(
    seed: int,
    stream: str,
    start: int = 0,
    batches_per_scenario: int = _BATCHES_PER_SCENARIO,
    has_offsets: bool = False,
) -> tf.data.Dataset:
    """Returns infinite `PretrainingBatch`es of random scenarios, from batch index `start`."""
    stream_seed = derive_stream_seed(seed, f"family {stream}")
    first_cycle, skipped_batch_count = divmod(start, _SCENARIOS_PER_CYCLE * batches_per_scenario)

    def generate_batches() -> Iterator[PretrainingBatch]:
        for scenario_index in itertools.count(
            first_cycle * _SCENARIOS_PER_CYCLE, _SCENARIOS_PER_CYCLE
        ):
            scenario_indices = range(scenario_index, scenario_index + _SCENARIOS_PER_CYCLE)
            scenario_batches = [
                _simulate_batches(stream_seed, index, batches_per_scenario, has_offsets)
                for index in scenario_indices
            ]
            yield from itertools.chain(*zip(*scenario_batches, strict=True))

    shapes = OffsetUnfolded.input_signature if has_offsets else Unfolded.input_signature
    inputs = {name: tf.TensorSpec(shape) for name, shape in shapes.items()}
    signature = (inputs, tf.TensorSpec([None, None]))
    dataset = tf.data.Dataset.from_generator(generate_batches, output_signature=signature)
    return disable_autotuning(dataset.skip(skipped_batch_count))


def _simulate_batches(
    stream_seed: int, scenario_index: int, batch_count: int, has_offsets: bool
) -> list[PretrainingBatch]:
    rng = np.random.default_rng([stream_seed % 2**64, scenario_index])
    if has_offsets:
        scenario, offset_range = sample_offset_scenario(rng)
        dictionary = PilotDictionary(
            scenario.build_pilot_matrix(),
            offset_range,
            scenario.window_length,
            hypothesis_steps=_HYPOTHESIS_STEPS,
        )
        inputs, cost_factor = dictionary.get_model_inputs(), dictionary.columns_per_user**0.5
    else:
        scenario = sample_training_scenario(rng)
        inputs, cost_factor = {"pilots": convert_to_real(scenario.build_pilot_matrix())}, 1
    slot_cost = cost_factor * estimate_slot_cost(scenario)
    batch_size = min(max(round(_BATCH_COST / slot_cost), 1), _MAX_BATCH_SIZE)
    slots = Network(scenario, batch_count * batch_size)(
        tf.constant([stream_seed, scenario_index], tf.int64)
    )
    symbols, active = (np.split(slots[name].numpy(), batch_count) for name in ("symbols", "active"))
    return [({"y": y, **inputs}, labels) for y, labels in zip(symbols, active, strict=True)]
