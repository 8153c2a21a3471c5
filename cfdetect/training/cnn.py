"""Training of the CNN with the reference paper's optimiser and loss."""

import keras

from cfdetect.atomic import PathLike
from cfdetect.models import Cnn, FusedAdam, MissRate
from cfdetect.training.resumable import History, fit_on_scenario
from cfdetect.validation import validate_float, validate_integer


def train_cnn(
    model: Cnn,
    path: PathLike,
    num_slots: int = 3_000_000,
    *,
    batch_size: int = 256,
    learning_rate: float = 1e-3,
    false_alarm: float = 1e-3,
    seed: int = 0,
    validation_slots: int = 10_000,
    checkpoint_slots: int = 256_000,
    progress: bool = True,
) -> History:
    """Trains a CNN on newly simulated slots of its scenario, or resumes from `path`.

    Args:
        model: from `build_cnn`. Build it under a strategy's scope to train on several devices.
        path: the `.keras` file to write, or to resume from.
        num_slots: the total number of training slots. Slot counts are rounded up to full batches.
        batch_size: slots per step, summed over all devices.
        learning_rate: Adam's learning rate.
        false_alarm: the false-alarm rate at which validation reports the miss rate.
        seed: of the training and validation streams.
        validation_slots: slots scored at each checkpoint.
        checkpoint_slots: slots between checkpoints.
        progress: whether to print the device, a progress bar and the validation metrics.

    Returns:
        The step, training loss and validation metrics of each checkpoint.

    Raises:
        InputError: if an argument is out of range, `path` has other settings, or training diverges.
    """
    batch_size = validate_integer("batch_size", batch_size, minimum=2, maximum=2**16)
    compile_cnn(model, learning_rate, false_alarm)
    return fit_on_scenario(
        model,
        path,
        {"learning_rate": learning_rate, "false_alarm": false_alarm},
        num_slots=num_slots,
        batch_size=batch_size,
        seed=seed,
        validation_slots=validation_slots,
        checkpoint_slots=checkpoint_slots,
        progress=progress,
    )


def compile_cnn(model: keras.Model, learning_rate: float, false_alarm: float) -> None:
    """Compiles `model` with Adam, binary cross-entropy and `MissRate(false_alarm)`."""
    with model.distribute_strategy.scope():
        model.compile(
            FusedAdam(validate_float("learning_rate", learning_rate, 1e-9, 1)),
            keras.losses.BinaryCrossentropy(from_logits=True),
            metrics=[MissRate(false_alarm)],
        )
