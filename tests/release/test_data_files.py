"""Scenarios, slots, results and sweeps of release 0.1.0 open, and are written with its keys."""

import dataclasses
import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from cfdetect import Result, Scenario, Simulator, SweepResult, sweep
from cfdetect.datasets import custom_config
from cfdetect.evaluation.chunk_result import ChunkResult
from cfdetect.evaluation.settings import Settings
from cfdetect.files import load_slots, save_slots

UNCHANGED_SCENARIOS = (
    "plain",
    "tables",
    "measured_snr",
    "unused_carrier",
    "fixed_site",
    "impairments",
)
# Their channel models were corrected after the release, so their slots differ.
CORRECTED_SCENARIOS = ("factory_dl", "fixed_site_rician")
SLOT_ARRAYS = ("y", "pilots", "active", "gain", "noise_power", "activity_prob")
CHUNK_PATH = "sweep_partial/.sweep-chunks/1/test/0.npz"


def read_json(path):
    return json.loads(path.read_bytes())


def read_arrays(path):
    with np.load(path) as arrays:
        return dict(arrays)


@pytest.mark.parametrize("name", UNCHANGED_SCENARIOS + CORRECTED_SCENARIOS)
def test_scenario_keeps_its_fields(release_directory, name):
    path = release_directory / "scenarios" / f"{name}.json"
    actual, stored = Scenario.load(path).to_dict(), read_json(path)
    del stored["format_version"]
    if name == "unused_carrier":
        del stored["carrier_ghz"]
    assert {key: actual[key] for key in stored} == stored


@pytest.mark.parametrize("name", UNCHANGED_SCENARIOS)
def test_scenario_keeps_its_tfds_name(release_directory, expected, name):
    scenario = Scenario.load(release_directory / "scenarios" / f"{name}.json")
    assert custom_config(scenario, num_slots=40).name == expected["tfds_names"][name]


@pytest.mark.slow
@pytest.mark.parametrize("name", UNCHANGED_SCENARIOS)
def test_scenario_keeps_its_slots(release_directory, expected, name):
    scenario = Scenario.load(release_directory / "scenarios" / f"{name}.json")
    expected_y = expected[f"scenario_{name}_y"]
    actual_y = Simulator(scenario, 1, "test").draw(2).y
    assert_allclose(actual_y, expected_y, atol=1e-4 * np.abs(expected_y).max())


@pytest.mark.parametrize(
    "name", ["slots.npz", "slots.npy", "slots_v5.mat", "slots_v73.mat", "slots.h5"]
)
def test_slots_keep_their_arrays(release_directory, expected, name):
    slots = load_slots(release_directory / "slots" / name)
    for array_name in (*SLOT_ARRAYS, "true_gain", "true_noise_power"):
        assert_array_equal(getattr(slots, array_name), expected[f"slots_{array_name}"], strict=True)


def test_slots_are_written_with_released_keys(release_directory, tmp_path):
    path = release_directory / "slots" / "slots.npz"
    save_slots(tmp_path / "new.npz", load_slots(path))
    np.testing.assert_equal(read_arrays(tmp_path / "new.npz"), read_arrays(path))


def test_result_keeps_its_table_and_csv(release_directory, expected, plain_scenario, tmp_path):
    result = Result.load(release_directory / "result.npz")
    # The release's table words two cells differently, which also changes the column widths.
    expected_table = expected["result_table"].replace("knows", "side information")
    assert result.table().split() == expected_table.replace("nothing", "blind").split()
    assert result.scenario == plain_scenario
    result.save_csv(tmp_path / "new.csv")
    assert (tmp_path / "new.csv").read_text() == (release_directory / "summary.csv").read_text()


def test_result_is_written_with_released_keys(release_directory, tmp_path):
    Result.load(release_directory / "result.npz").save(tmp_path / "new.npz")
    actual, stored = map(read_arrays, (tmp_path / "new.npz", release_directory / "result.npz"))
    assert json.loads(actual.pop("header").item()) == json.loads(stored.pop("header").item())
    np.testing.assert_equal(actual, stored)


def test_new_attribute_does_not_change_result_file(release_directory, tmp_path):
    @dataclasses.dataclass(frozen=True)
    class ExtendedResult(Result):
        comment: str = ""

    ExtendedResult.load(release_directory / "result.npz").save(tmp_path / "new.npz")
    assert "comment" not in json.loads(read_arrays(tmp_path / "new.npz")["header"].item())


def test_sweep_is_written_with_released_keys(release_directory, tmp_path):
    directory = release_directory / "sweep_finished"
    result = SweepResult.load(directory)
    result.save(tmp_path / "new.json")
    result.save_csv(tmp_path / "new.csv")
    assert read_json(tmp_path / "new.json") == read_json(directory / "sweep.json")
    assert (tmp_path / "new.csv").read_text() == (directory / "sweep.csv").read_text()


def test_settings_are_written_with_released_keys(release_directory):
    stored = read_json(release_directory / "sweep_finished" / "sweep.json")["settings"]
    for key in ("version", "scenario", "over", "detectors", "precision"):
        del stored[key]
    assert json.loads(json.dumps(Settings(300, 0, [0.01, 0.1], 300, 0).to_dict())) == stored


def test_chunk_is_written_with_released_keys(release_directory, tmp_path):
    path = release_directory / CHUNK_PATH
    ChunkResult.load(path).save(tmp_path / "new.npz")
    np.testing.assert_equal(read_arrays(tmp_path / "new.npz"), read_arrays(path))


@pytest.mark.parametrize("name", ["sweep_partial", "sweep_partial_factory_dl"])
def test_partial_sweep_opens(release_directory, name):
    assert "1 of 2 points" in SweepResult.load(release_directory / name).table()


def test_partial_sweep_resumes_from_its_chunk(
    release_directory, expected, plain_scenario, monkeypatch
):
    saved_slot_counts = []
    monkeypatch.setattr(
        ChunkResult, "save", lambda chunk, _: saved_slot_counts.append(chunk.num_slots)
    )
    directory = release_directory / "sweep_partial"
    actual = sweep(plain_scenario, folder=directory, **expected["arguments"]["sweep"])
    assert saved_slot_counts == [300 - 256]
    assert actual.table() == SweepResult.load(release_directory / "sweep_finished").table()
