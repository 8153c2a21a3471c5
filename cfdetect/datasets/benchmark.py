"""Reading a benchmark as `Slots`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import tensorflow as tf
import tensorflow_datasets as tfds
from google.protobuf.json_format import ParseError

from cfdetect.atomic import PathLike
from cfdetect.datasets.builder import (
    FORMAT_VERSION,
    SPLITS,
    BenchmarkConfig,
    CellFreeActivity,
    compute_config_name,
    count_slots_per_split,
    custom_config,
    resolve_data_directory,
)
from cfdetect.datasets.log_filter import suppress_dtype_warning
from cfdetect.errors import MALFORMED_FILE_ERRORS, InputError, build_unknown_name_error
from cfdetect.scenario import Scenario
from cfdetect.scenario.revisions import SLOT_REVISION_KEY
from cfdetect.slots import Slots, convert_to_complex
from cfdetect.validation import validate_format_version

_READ_BATCH_SIZE = 256


def open_benchmark(
    name: str, split: str = "test", data_dir: PathLike | None = None
) -> tuple[Scenario, Slots]:
    """Reads one split of a benchmark into memory, and builds the benchmark on first use.

    A truncated preview, or a benchmark whose scenario now generates other slots, is built again.

    Args:
        name: `cell_free_activity/CONFIG`, or just the config. A custom one must be built already.
        split: `validation` or `test`.
        data_dir: The TFDS data directory. By default `$TFDS_DATA_DIR`, or `~/tensorflow_datasets`.

    Returns:
        The benchmark's scenario, and the split's slots.

    Raises:
        InputError: If `name` or `split` is unknown, or the stored files are corrupt.
    """
    if split not in SPLITS:
        raise build_unknown_name_error("split", split, SPLITS)
    config_name = name.removeprefix(f"{CellFreeActivity.name}/")
    builder = _prepare_builder(config_name, resolve_data_directory(data_dir))
    with _report_corruption(builder.data_dir):
        metadata = builder.info.metadata
        validate_format_version(name, metadata["format_version"], FORMAT_VERSION)
        scenario = Scenario.from_dict(metadata["scenario"])
        pilots = convert_to_complex(np.array(metadata["pilots"]))
        activity_prob, arrays = metadata["activity_prob"], _read_split(builder, split)
    return scenario, Slots(pilots=pilots, activity_prob=activity_prob, **arrays)


def _prepare_builder(config_name: str, data_directory: str) -> tfds.core.DatasetBuilder:
    """Returns a builder whose splits are complete and of the current slot revision."""
    root, version = Path(data_directory, CellFreeActivity.name), str(CellFreeActivity.VERSION)
    named_configs = CellFreeActivity.builder_configs
    custom_names = [path.parent.name for path in root.glob(f"custom_*/{version}")]
    if config_name in named_configs:
        config = named_configs[config_name]
    elif config_name in custom_names:
        with _report_corruption(root / config_name / version):
            stored = tfds.builder_from_directory(root / config_name / version)
            config = _restore_config(config_name, stored.info)
        if config.name == config_name and count_slots_per_split(stored.info) == config.num_slots:
            return stored
    else:
        raise build_unknown_name_error("benchmark", config_name, [*named_configs, *custom_names])
    with _report_corruption(root / config.name / version):
        builder = CellFreeActivity(config=config, data_dir=data_directory)
    builder.download_and_prepare()
    return builder


def _restore_config(config_name: str, info: tfds.core.DatasetInfo) -> BenchmarkConfig:
    """Returns the current config for the scenario and the size of a built custom benchmark."""
    metadata = info.metadata
    validate_format_version(config_name, metadata["format_version"], FORMAT_VERSION)
    scenario = Scenario.from_dict(metadata["scenario"])
    # Release 0.1.0 did not store `num_slots`, but the hash in the name shows whether it is right.
    num_slots = metadata.get("num_slots", count_slots_per_split(info))
    revision = {key: value for key, value in metadata.items() if key == SLOT_REVISION_KEY}
    if compute_config_name(scenario.to_settings() | revision, num_slots) != config_name:
        raise InputError(
            f"{config_name} is a preview with only {num_slots:,} slots per split: build it again "
            "with datasets/build.py or tfds.load, without max_examples_per_split"
        )
    return custom_config(scenario, num_slots)


@contextmanager
def _report_corruption(directory: PathLike) -> Iterator[None]:
    """Converts the errors from reading a benchmark's files to InputError."""
    try:
        yield
    except InputError:
        raise
    except (*MALFORMED_FILE_ERRORS, ParseError, tf.errors.OpError) as error:
        raise InputError(f"{directory} is damaged: remove it and build it again") from error


@suppress_dtype_warning()
def _read_split(builder: tfds.core.DatasetBuilder, split: str) -> dict[str, np.ndarray]:
    count = builder.info.splits[split].num_examples
    shapes = builder.info.features.shape
    arrays = {name: np.empty((count, *shape), np.float32) for name, shape in shapes.items()}
    read_config = tfds.ReadConfig(try_autocache=False)
    batches = builder.as_dataset(split, read_config=read_config).batch(_READ_BATCH_SIZE)
    for index, batch in enumerate(batches.as_numpy_iterator()):
        for name, array in arrays.items():
            array[_READ_BATCH_SIZE * index : _READ_BATCH_SIZE * (index + 1)] = batch[name]
    return arrays
