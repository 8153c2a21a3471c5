"""The TFDS builder, which simulates its slots and downloads nothing."""

import dataclasses
import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf
import tensorflow_datasets as tfds
from tensorflow_datasets.core import constants

from cfdetect.atomic import PathLike
from cfdetect.datasets.log_filter import suppress_dtype_warning
from cfdetect.scenario import PRESETS, Scenario
from cfdetect.scenario.delays import has_delays
from cfdetect.scenario.revisions import serialize_slot_revision
from cfdetect.simulation.simulator import Simulator
from cfdetect.slots import SIDE_AXES, Slots, convert_to_real
from cfdetect.validation import validate_integer

FORMAT_VERSION = 1
SPLITS = ("validation", "test")
SLOTS_PER_SPLIT = 10_000
_GENERATION_BATCH_SIZE = 64


@dataclasses.dataclass(eq=False, kw_only=True)
class BenchmarkConfig(tfds.core.BuilderConfig):
    """A scenario, and the number of slots in each split."""

    scenario: Scenario
    num_slots: int = SLOTS_PER_SPLIT

    def __post_init__(self) -> None:
        self.description = self.scenario.describe()


def custom_config(scenario: Scenario, num_slots: int = SLOTS_PER_SPLIT) -> BenchmarkConfig:
    """Returns the config of a benchmark for any scenario.

    TFDS caches by name alone, so the name is a hash of the arguments and the slot revision.

    Args:
        scenario: The network to simulate.
        num_slots: The number of slots in each split.

    Raises:
        InputError: If `num_slots` is not a positive integer.
    """
    num_slots = validate_integer("num_slots", num_slots)
    name = compute_config_name(
        scenario.to_settings() | serialize_slot_revision(scenario), num_slots
    )
    return BenchmarkConfig(name=name, scenario=scenario, num_slots=num_slots)


def compute_config_name(settings: Mapping[str, Any], num_slots: int) -> str:
    """Returns the name of a custom config, from its scenario's settings and slot revision."""
    digest = hashlib.sha256(json.dumps([settings, num_slots]).encode()).hexdigest()
    return f"custom_{digest[:12]}"


def resolve_data_directory(data_dir: PathLike | None) -> str:
    """Returns `data_dir` or TFDS's default, with `~` expanded. TFDS would keep it literally."""
    # `Path` would collapse the double slash of a URL.
    return os.path.expanduser(data_dir or constants.get_default_data_dir())  # noqa: PTH111


def count_slots_per_split(info: tfds.core.DatasetInfo) -> int:
    """Returns the number of slots in the smallest split of a built benchmark."""
    return min((split.num_examples for split in info.splits.values()), default=0)


class _OfflineInfo(tfds.core.DatasetInfo):
    def initialize_from_bucket(self) -> None:
        """Does nothing. TFDS would query Google Cloud Storage for a data set that is not built."""


class CellFreeActivity(tfds.core.GeneratorBasedBuilder):
    """Labelled slots of a cell-free network: the first of the simulator's streams, at seed 0."""

    # A change to the slots of a named config needs a new version. A custom config has its
    # scenario's slot revision in its name.
    VERSION = tfds.core.Version("1.0.0")
    RELEASE_NOTES: ClassVar = {"1.0.0": "First release."}
    BUILDER_CONFIGS: ClassVar = [
        *(BenchmarkConfig(name=name, scenario=Scenario.preset(name)) for name in PRESETS),
        *(
            BenchmarkConfig(name=f"paper_n{n}", scenario=Scenario.preset("paper", num_antennas=n))
            for n in (1, 2, 3)
        ),
    ]

    def __init__(self, *, data_dir: PathLike | None = None, **options: Any) -> None:
        super().__init__(data_dir=resolve_data_directory(data_dir), **options)

    def is_prepared(self) -> bool:
        """Returns whether all slots are built. TFDS also counts a truncated preview as prepared."""
        slot_count = count_slots_per_split(self.info)
        return super().is_prepared() and slot_count == self.builder_config.num_slots

    def download_and_prepare(
        self, *, download_config: tfds.download.DownloadConfig | None = None, **options: Any
    ) -> None:
        """Builds the benchmark, and replaces a preview that has fewer slots than requested."""
        config = download_config or tfds.download.DownloadConfig()
        offline_config = dataclasses.replace(config, try_download_gcs=False)
        requested_count = self.builder_config.num_slots
        if config.max_examples_per_split is not None:
            requested_count = min(requested_count, config.max_examples_per_split)
        if self.data_path.exists() and count_slots_per_split(self.info) < requested_count:
            offline_config.download_mode = tfds.GenerateMode.REUSE_CACHE_IF_EXISTS
        try:
            super().download_and_prepare(download_config=offline_config, **options)
        except (RuntimeError, tf.errors.OpError) as error:
            cause = error.__cause__ or error
            if not isinstance(cause, tf.errors.OpError):
                raise
            raise OSError(f"the benchmark could not be written: {cause.message}") from error

    @suppress_dtype_warning()
    def _as_dataset(self, *args: Any, **options: Any) -> tf.data.Dataset:
        return super()._as_dataset(*args, **options)

    def _info(self) -> tfds.core.DatasetInfo:
        scenario = self.builder_config.scenario
        sample = Simulator(scenario, stream="test").draw(1)
        features = {
            name: tfds.features.Tensor(shape=array.shape[1:], dtype=np.float32, encoding="bytes")
            for name, array in _extract_features(sample, scenario).items()
        }
        return _OfflineInfo(
            builder=self,
            description="Received symbols of a cell-free massive MIMO network, with labels.",
            features=tfds.features.FeaturesDict(features),
            supervised_keys=("y", "active"),
            disable_shuffling=True,
            metadata=tfds.core.MetadataDict(
                format_version=FORMAT_VERSION,
                scenario=scenario.to_dict(),
                pilots=convert_to_real(sample.pilots).tolist(),
                activity_prob=np.asarray(sample.activity_prob).tolist(),
                num_slots=self.builder_config.num_slots,
                **serialize_slot_revision(scenario),
            ),
        )

    def _split_generators(self, dl_manager: tfds.download.DownloadManager) -> dict[str, Iterator]:
        return {split: self._generate_examples(split) for split in SPLITS}

    def _generate_examples(self, split: str) -> Iterator[tuple[int, dict[str, np.ndarray]]]:
        scenario, slot_count = self.builder_config.scenario, self.builder_config.num_slots
        simulator = Simulator(scenario, seed=0, stream=split)
        batches = (
            _extract_features(slots, scenario)
            for slots in simulator.batches(slot_count, _GENERATION_BATCH_SIZE)
        )
        yield from enumerate(
            {name: array[row] for name, array in batch.items()}
            for batch in batches
            for row in range(len(batch["y"]))
        )


def _extract_features(slots: Slots, scenario: Scenario) -> dict[str, np.ndarray]:
    """Returns the arrays that have a slot axis, in float32."""
    if not has_delays(scenario):
        # Version 1.0.0 fixed the features of these scenarios, and caches are identified by name.
        slots = slots.replace(delay_symbols=None, frequency_offset_cycles=None)
    side = {name: getattr(slots, name) for name, axes in SIDE_AXES.items() if axes[0] == "slot"}
    known = {name: array.astype(np.float32) for name, array in side.items() if array is not None}
    return {"y": convert_to_real(slots.y), **known}
