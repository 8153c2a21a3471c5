import json
import logging
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow_datasets as tfds

from cfdetect import InputError, Scenario, Simulator
from cfdetect.datasets import CellFreeActivity, custom_config, open_benchmark
from cfdetect.datasets.builder import BenchmarkConfig, compute_config_name
from cfdetect.models import build_cnn
from cfdetect.slots import SIDE_AXES, convert_to_real
from cfdetect.training import compile_cnn

SMALL = Scenario(num_aps=3, num_antennas=2, num_users=11, pilot_length=5, gain_error_db=2)
CONFIG = custom_config(SMALL, 300)


@pytest.fixture(autouse=True)
def forbid_network_access(monkeypatch):
    for name in ("gcs_dataset_info_files", "is_dataset_on_gcs"):
        monkeypatch.setattr(
            tfds.core.utils.gcs_utils, name, lambda _: pytest.fail("network access")
        )


@pytest.fixture(scope="module")
def data_dir(tmp_path_factory):
    return tmp_path_factory.mktemp("tfds")


def load_splits(data_dir, **options):
    options |= {"builder_kwargs": {"config": CONFIG}, "data_dir": data_dir}
    return tfds.load("cell_free_activity", **options)


@pytest.mark.parametrize("split", ["validation", "test"])
def test_split_matches_simulator_stream(data_dir, split):
    sharded = {"download_config": tfds.download.DownloadConfig(num_shards=3)}
    load_splits(data_dir, download_and_prepare_kwargs=sharded)
    scenario, slots = open_benchmark(f"cell_free_activity/{CONFIG.name}", split, data_dir)
    expected = Simulator(SMALL, seed=0, stream=split).draw(300)
    assert scenario == SMALL
    for name in ("y", "pilots", *SIDE_AXES):
        np.testing.assert_array_equal(getattr(slots, name), getattr(expected, name))


def test_tfds_feeds_model_evaluate(data_dir):
    model = build_cnn(SMALL, 0, filters=(4,), units=(), input_scaling="per-ap")
    compile_cnn(model, 1e-3, 0.1)
    loss, _ = model.evaluate(
        load_splits(data_dir, split="test", as_supervised=True).batch(50), verbose=0
    )
    slots = Simulator(SMALL, stream="test").draw(300)
    logits = model(convert_to_real(slots.y)).numpy()
    assert loss == pytest.approx(np.mean(np.logaddexp(0, logits) - slots.active * logits), rel=1e-3)


def test_dtype_warning_is_filtered_only_while_reading(data_dir, monkeypatch, caplog):
    def decode_and_warn(feature, example):
        logging.getLogger("absl").warning("`FeatureConnector.dtype` is deprecated")
        return decode_example(feature, example)

    decode_example = tfds.features.Tensor.decode_example
    monkeypatch.setattr(tfds.features.Tensor, "decode_example", decode_and_warn)
    load_splits(data_dir)
    open_benchmark(CONFIG.name, data_dir=data_dir)
    assert "FeatureConnector.dtype" not in caplog.text
    assert logging.getLogger("absl").filters == []


@pytest.mark.parametrize("delay_symbols", [0, 2])
def test_true_offsets_are_features_only_with_delays(delay_symbols, tmp_path):
    scenario = SMALL.replace(frequency_offset_cycles=0.2, delay_symbols=delay_symbols)
    config = custom_config(scenario, 4)
    CellFreeActivity(config=config, data_dir=tmp_path).download_and_prepare()
    slots = open_benchmark(config.name, data_dir=tmp_path)[1]
    expected = Simulator(scenario, stream="test").draw(4)
    np.testing.assert_array_equal(slots.y, expected.y)
    for name in ("delay_symbols", "frequency_offset_cycles"):
        expected_offsets = getattr(expected, name) if delay_symbols else None
        np.testing.assert_array_equal(getattr(slots, name), expected_offsets)


def test_named_configs():
    configs = CellFreeActivity.builder_configs
    assert configs["urban"].scenario == Scenario.preset("urban")
    assert [configs[f"paper_n{n}"].scenario.num_antennas for n in (1, 2, 3)] == [1, 2, 3]
    assert {config.num_slots for config in configs.values()} == {10_000}


def test_custom_name_depends_on_settings():
    others = [(SMALL, 300), (SMALL, 301), (SMALL.replace(pilot_seed=1), 300)]
    assert [custom_config(*each).name == CONFIG.name for each in others] == [True, False, False]


# The first test slot of version 1.0.0: four active users, and y[0, 0, 0] and y[-1, -1, -1].
EXPECTED_FIRST_SLOTS = {
    "paper_n3": ([2, 4, 12, 33], [[-2996.9001, 4673.5396], [-411.1046, 139.733]]),
    "urban": ([2, 4, 33, 60], [[-3.7162, -7.0765], [-1.8918, -2.8774]]),
}


@pytest.mark.parametrize("name", EXPECTED_FIRST_SLOTS)
def test_version_has_fixed_slots(name, tmp_path):
    builder = CellFreeActivity(config=name, data_dir=tmp_path)
    _, slot = next(builder._generate_examples("test"))
    users, symbols = EXPECTED_FIRST_SLOTS[name]
    assert builder.version == "1.0.0"
    assert np.flatnonzero(slot["active"])[:4].tolist() == users
    np.testing.assert_allclose([slot["y"][0, 0, 0], slot["y"][-1, -1, -1]], symbols, rtol=1e-3)


def test_interrupted_build_is_not_registered(tmp_path, monkeypatch):
    def generate_and_interrupt(self, split):
        yield 0, next(original(self, split))[1]
        raise KeyboardInterrupt

    original = CellFreeActivity._generate_examples
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(CellFreeActivity, "_generate_examples", generate_and_interrupt)
        load_splits(tmp_path)
    with pytest.raises(InputError, match="unknown benchmark"):
        open_benchmark(CONFIG.name, data_dir=tmp_path)
    load_splits(tmp_path)
    assert len(open_benchmark(CONFIG.name, data_dir=tmp_path)[1]) == 300


def test_truncated_shard_raises_input_error(tmp_path):
    load_splits(tmp_path)
    shard = next(tmp_path.rglob("*test.tfrecord*"))
    shard.write_bytes(shard.read_bytes()[:-100])
    with pytest.raises(InputError, match="damaged"):
        open_benchmark(CONFIG.name, data_dir=tmp_path)


def build_preview(config, data_dir):
    preview = tfds.download.DownloadConfig(max_examples_per_split=5)
    builder = CellFreeActivity(config=config, data_dir=data_dir)
    builder.download_and_prepare(download_config=preview)
    assert builder.info.splits["test"].num_examples == 5
    return builder


def remove_metadata_added_since_release(builder):
    path = Path(builder.data_dir, "metadata.json")
    metadata = json.loads(path.read_bytes())
    released_keys = ("format_version", "scenario", "pilots", "activity_prob")
    path.write_text(json.dumps({key: metadata[key] for key in released_keys}))


@pytest.mark.parametrize("name", ["paper", custom_config(SMALL, 40).name])
def test_open_benchmark_replaces_preview(name, tmp_path, monkeypatch):
    config = BenchmarkConfig(name=name, scenario=SMALL, num_slots=40)
    monkeypatch.setitem(CellFreeActivity.builder_configs, "paper", config)
    build_preview(config, tmp_path)
    slots = open_benchmark(name, data_dir=tmp_path)[1]
    np.testing.assert_array_equal(slots.y, Simulator(SMALL, stream="test").draw(40).y)


def test_released_preview_raises_until_tfds_load_replaces_it(tmp_path):
    remove_metadata_added_since_release(build_preview(CONFIG, tmp_path))
    with pytest.raises(InputError, match="preview with only 5 slots"):
        open_benchmark(CONFIG.name, data_dir=tmp_path)
    assert len(load_splits(tmp_path, split="test")) == 300


@pytest.mark.slow
def test_cache_of_earlier_slot_revision_is_rebuilt(tmp_path):
    scenario = SMALL.replace(path_loss="factory-dl")
    released_name = compute_config_name(scenario.to_settings(), 5)
    config = BenchmarkConfig(name=released_name, scenario=scenario, num_slots=5)
    remove_metadata_added_since_release(build_preview(config, tmp_path))
    assert len(open_benchmark(released_name, data_dir=tmp_path)[1]) == 5
    built_names = {path.name for path in tmp_path.glob("*/custom_*")}
    assert built_names - {released_name} == {custom_config(scenario, 5).name}


@pytest.mark.parametrize("file_name", ["metadata.json", "dataset_info.json", "features.json"])
def test_deeply_nested_metadata_raises_input_error(file_name, tmp_path):
    Path(build_preview(CONFIG, tmp_path).data_dir, file_name).write_text("[" * 200_000)
    with pytest.raises(InputError, match="damaged"):
        open_benchmark(CONFIG.name, data_dir=tmp_path)


def test_data_dir_expands_home_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    load_splits("~/data")
    assert len(open_benchmark(CONFIG.name, data_dir="~/data")[1]) == 300
    monkeypatch.setenv("TFDS_DATA_DIR", "~/data")
    assert CellFreeActivity(config=CONFIG).is_prepared()
    assert [path.name for path in tmp_path.iterdir()] == ["data"]


def test_misspelt_names_raise_input_error(tmp_path):
    with pytest.raises(InputError, match="did you mean 'urban'"):
        open_benchmark("cell_free_activity/urbn", data_dir=tmp_path)
    with pytest.raises(InputError, match="unknown split 'train'"):
        open_benchmark("urban", "train", tmp_path)


@pytest.mark.slow
def test_build_script_accepts_scenario_file(tmp_path):
    SMALL.save(tmp_path / "site.json")
    script = Path(__file__).parents[2] / "datasets" / "build.py"
    command = [sys.executable, script, "site.json", "--slots", "300", "--data-dir", "data"]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert open_benchmark(CONFIG.name, data_dir=tmp_path / "data")[0] == SMALL
