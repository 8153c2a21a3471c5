"""Checkpointed training on an infinite stream of slots.

The `.keras` file is its own checkpoint. In addition to the weights and the optimiser state it
contains `training.json`, with the settings and the history. It is replaced atomically.
"""

import json
import math
import tempfile
import zipfile
from collections.abc import Callable, Container, Mapping
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf
from tqdm.auto import tqdm

from cfdetect.atomic import PathLike, atomic_path, expand_path
from cfdetect.errors import MALFORMED_FILE_ERRORS, InputError
from cfdetect.models import Cnn, Unfolded
from cfdetect.models.storage import format_root_cause
from cfdetect.scenario.revisions import (
    SLOT_REVISION_KEY,
    check_slot_revision,
    serialize_slot_revision,
)
from cfdetect.scenario.unused_fields import find_unused_fields
from cfdetect.simulation.simulator import Simulator
from cfdetect.training.devices import describe_devices
from cfdetect.training.statistics import StatisticsEstimator, get_moving_statistics
from cfdetect.validation import validate_format_version, validate_integer

FORMAT_VERSION = 1
_RECORD_NAME = "training.json"

# The step, the training loss and the validation metrics at each checkpoint.
History = list[dict[str, float]]


def count_batches(name: str, num_slots: int, batch_size: int) -> int:
    """Returns ceil(num_slots / batch_size). `name` is the parameter's name in error messages."""
    return math.ceil(validate_integer(name, num_slots) / batch_size)


def fit_on_scenario(
    model: Cnn | Unfolded,
    path: PathLike,
    settings: Mapping[str, object],
    *,
    num_slots: int,
    batch_size: int,
    seed: int,
    validation_slots: int,
    checkpoint_slots: int,
    progress: bool,
) -> History:
    """Runs `fit_resumably` on the `train` and `validation` streams of the model's scenario."""
    assert model.scenario is not None
    simulator = Simulator(model.scenario, seed, "train")
    validation = Simulator(model.scenario, seed, "validation").dataset(batch_size)
    scenario_settings = model.scenario.to_settings() | serialize_slot_revision(model.scenario)
    stream = {"batch_size": batch_size, "seed": simulator.seed}
    return fit_resumably(
        model,
        lambda step: simulator.dataset(batch_size, start=step * batch_size),
        path,
        steps=count_batches("num_slots", num_slots, batch_size),
        settings=scenario_settings | model.options.to_dict() | stream | dict(settings),
        ignored_settings=find_unused_fields(model.scenario),
        validation=validation.take(count_batches("validation_slots", validation_slots, batch_size)),
        checkpoint_steps=count_batches("checkpoint_slots", checkpoint_slots, batch_size),
        progress=progress,
    )


def fit_resumably(
    model: keras.Model,
    stream: Callable[[int], tf.data.Dataset],
    path: PathLike,
    *,
    steps: int,
    settings: Mapping[str, object],
    validation: tf.data.Dataset,
    checkpoint_steps: int,
    progress: bool = True,
    ignored_settings: Container[str] = (),
) -> History:
    """Runs `model.fit` up to a total of `steps`, ending with the weights of an uninterrupted run.

    Before each checkpoint, `settle_statistics` runs on the first batches of the stream.

    Args:
        model: any compiled model that Keras can save.
        stream: returns the training batches from a given step onwards.
        path: the `.keras` file to write. If it exists, it must come from the same settings.
        steps: the total step count. A larger value extends a finished run.
        settings: all other parameters that determine the result; must be JSON-serializable.
        validation: a finite data set, evaluated at each checkpoint.
        checkpoint_steps: steps between checkpoints.
        progress: whether to show the device, a progress bar and the validation metrics.
        ignored_settings: keys of `settings` that have no effect, and may differ from those stored.

    Returns:
        The step, training loss and validation metrics of each checkpoint.

    Raises:
        InputError: if `path` is not a checkpoint with these settings, is past `steps`, or training
            diverges. The last valid checkpoint is kept.
    """
    path, settings = expand_path(path), json.loads(json.dumps(settings))
    history = _read_history(path, settings, ignored_settings)
    step = int(history[-1]["step"]) if history else 0
    if step > steps:
        raise InputError(
            f"{path} has had {step:,} steps already, more than the {steps:,} requested"
        )
    if history:
        _restore_checkpoint(model, path)
    else:
        # An unwritable directory should fail now, not at the first checkpoint.
        path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.parent).close()

    statistics_estimator = StatisticsEstimator(model)
    if progress:
        print(describe_devices(model), flush=True)
    with tqdm(
        total=steps, initial=step, unit="step", disable=not progress, mininterval=1
    ) as progress_bar:
        progress_callback = keras.callbacks.LambdaCallback(
            on_train_batch_end=lambda batch, logs: progress_bar.update(
                step + batch + 1 - progress_bar.n
            )
        )
        while step < steps:
            step_count = min(checkpoint_steps - step % checkpoint_steps, steps - step)
            fit_history = model.fit(
                stream(step),
                steps_per_epoch=step_count,
                callbacks=[progress_callback],
                shuffle=False,
                verbose=0,
            )
            step += step_count
            if get_moving_statistics(model):
                statistics_estimator.update_statistics(stream(0).take(step))
            metrics = model.evaluate(validation, return_dict=True, verbose=0)
            metrics = {"loss": fit_history.history["loss"][0]} | {
                f"val_{name}": value for name, value in metrics.items()
            }
            if not all(map(math.isfinite, metrics.values())):
                raise InputError(f"training diverged by step {step:,}: lower the learning rate")
            history.append({"step": step, **metrics})
            _read_history(path, settings, ignored_settings)  # Detects a concurrent run on path.
            _save_checkpoint(model, path, settings, history)
            if progress:
                progress_bar.write(
                    f"step {step:,}: "
                    + ", ".join(f"{name} {value:.4g}" for name, value in metrics.items())
                )
    return history


def read_record(path: PathLike) -> dict[str, Any]:
    """Reads the training record of a checkpoint.

    Args:
        path: a `.keras` file written by `fit_resumably`.

    Returns:
        A dict with the keys `format_version`, `settings` and `history`.

    Raises:
        InputError: if the file is not a checkpoint, or has a newer format version.
    """
    try:
        with zipfile.ZipFile(expand_path(path)) as archive:
            record = json.loads(archive.read(_RECORD_NAME))
        validate_format_version(str(path), record["format_version"], FORMAT_VERSION)
        history = [dict(entry, step=int(entry["step"])) for entry in record["history"]]
        return record | {"settings": dict(record["settings"]), "history": history}
    except InputError:
        raise
    except MALFORMED_FILE_ERRORS:
        raise InputError(
            f"{path} exists and is not a checkpoint of cfdetect: remove it or name another file"
        ) from None


def check_settings(
    path: PathLike,
    stored: Mapping[str, object],
    requested: Mapping[str, object],
    ignored_names: Container[str] = (),
) -> None:
    """Raises InputError if `stored` and `requested` differ in a setting or the slot revision."""
    for name in {**requested, **stored}:
        is_compared = name != SLOT_REVISION_KEY and name not in ignored_names
        if is_compared and stored.get(name) != requested.get(name):
            raise InputError(
                f"{path} was started with {name}={stored.get(name)!s:.40}, not "
                f"{requested.get(name)!s:.40}: repeat its settings to resume, or use another path"
            )
    check_slot_revision(path, stored, requested)


def _read_history(path: Path, settings: dict[str, Any], ignored_names: Container[str]) -> History:
    if path.suffix != ".keras":
        raise InputError(f"a model's file name must end in .keras, unlike {path}")
    if not path.exists():
        return []
    record = read_record(path)
    check_settings(path, record["settings"], settings, ignored_names)
    return record["history"]


def _restore_checkpoint(model: keras.Model, path: Path) -> None:
    with model.distribute_strategy.scope():
        model.optimizer.build(model.trainable_variables)
        try:
            model.load_weights(path)
        except (zipfile.BadZipFile, OSError, ValueError) as error:
            raise InputError(f"cannot resume from {path}: {format_root_cause(error)}") from None


def _save_checkpoint(
    model: keras.Model, path: Path, settings: dict[str, Any], history: History
) -> None:
    record = {"format_version": FORMAT_VERSION, "settings": settings, "history": history}
    with atomic_path(path) as temporary_path:
        model.save(temporary_path)
        with zipfile.ZipFile(temporary_path, "a") as archive:
            archive.writestr(_RECORD_NAME, json.dumps(record))
