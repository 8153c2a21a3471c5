"""Stored work resumes when `Scenario` gains a field, and does not when its slots have changed."""

import dataclasses
import json
import zipfile

import numpy as np
import pytest

from cfdetect import InputError, Scenario, Simulator, SweepResult, sweep
from cfdetect.datasets import custom_config
from cfdetect.evaluation import sweeps
from cfdetect.models import build_cnn, load_model
from cfdetect.scenario.fields import define_field, require_float
from cfdetect.scenario.revisions import serialize_slot_revision
from cfdetect.training import read_record, train_cnn
from cfdetect.tuning import search, tune

CNN_OPTIONS = {"filters": [2], "units": [4], "mixed_precision": False}


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class ExtendedScenario(Scenario):
    phase_noise_db: float = define_field(0.0, require_float(0, 10))


class SearchStartedError(Exception):
    pass


@pytest.fixture
def extended_scenario(plain_scenario):
    return ExtendedScenario(**plain_scenario.changes())


@pytest.fixture
def start_search(release_directory, expected, monkeypatch):
    """Runs `tune` on the released search, up to the point where it would build its tuner."""

    def raise_search_started(*args, **kwargs):
        raise SearchStartedError

    monkeypatch.setattr(search, "_Tuner", raise_search_started)
    directory = release_directory / "search"
    return lambda scenario: tune(scenario, directory, **expected["arguments"]["tune"])


def restore_checkpoint(scenario, path, expected):
    """Requests just the steps that the checkpoint has had."""
    model = build_cnn(scenario, 0, **CNN_OPTIONS)
    return train_cnn(model, path, **expected["arguments"]["train"] | {"num_slots": 8})


def update_json(path, update):
    stored = json.loads(path.read_bytes())
    update(stored)
    path.write_text(json.dumps(stored))


def test_added_field_is_stored_only_if_changed(release_directory, expected, extended_scenario):
    released_path = release_directory / "scenarios" / "plain.json"
    extended_scenario.save(release_directory / "new.json")
    assert (release_directory / "new.json").read_text() == released_path.read_text()
    assert custom_config(extended_scenario, 40).name == expected["tfds_names"]["plain"]
    changed = extended_scenario.replace(phase_noise_db=1)
    assert ExtendedScenario.from_dict(changed.to_dict()) == changed
    assert custom_config(changed, 40).name != expected["tfds_names"]["plain"]


def test_added_field_does_not_block_checkpoint(release_directory, expected, extended_scenario):
    path = release_directory / "checkpoints" / "cnn.keras"
    assert restore_checkpoint(extended_scenario, path, expected) == expected["cnn_history"][:1]
    with pytest.raises(InputError, match="phase_noise_db"):
        restore_checkpoint(extended_scenario.replace(phase_noise_db=1), path, expected)


def test_added_field_does_not_block_search(start_search, extended_scenario):
    with pytest.raises(SearchStartedError):
        start_search(extended_scenario)
    with pytest.raises(InputError, match="phase_noise_db"):
        start_search(extended_scenario.replace(phase_noise_db=1))


def test_added_field_and_new_version_do_not_block_sweep(
    release_directory, expected, extended_scenario, monkeypatch
):
    monkeypatch.setattr(sweeps, "__version__", "9.0.0")
    options = expected["arguments"]["sweep"] | {"folder": release_directory / "sweep_partial"}
    finished = SweepResult.load(release_directory / "sweep_finished")
    assert sweep(extended_scenario, **options).table() == finished.table()
    with pytest.raises(InputError, match="differs in scenario"):
        sweep(extended_scenario.replace(phase_noise_db=1), **options)


@pytest.mark.slow
def test_stored_unused_carrier_does_not_block_resume(release_directory, expected, tmp_path):
    stored = Scenario.load(release_directory / "scenarios" / "unused_carrier.json")
    corrected = stored.replace(carrier_ghz=Scenario().carrier_ghz)
    options = expected["arguments"]["sweep"] | {
        "folder": tmp_path / "sweep",
        "over": {"num_aps": [3]},
    }
    assert sweep(stored, **options) == sweep(corrected, **options)

    released_path, path = release_directory / "checkpoints" / "cnn.keras", tmp_path / "cnn.keras"
    record = read_record(released_path)
    record["settings"] |= stored.to_settings()
    with zipfile.ZipFile(released_path) as source, zipfile.ZipFile(path, "w") as target:
        for name in source.namelist():
            target.writestr(
                name, json.dumps(record) if name == "training.json" else source.read(name)
            )
    assert restore_checkpoint(corrected, path, expected) == record["history"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["factory_dl", "fixed_site_rician"])
def test_corrected_scenario_has_other_slots_and_tfds_name(release_directory, expected, name):
    scenario = Scenario.load(release_directory / "scenarios" / f"{name}.json")
    actual_y = Simulator(scenario, 1, "test").draw(2).y
    assert not np.allclose(actual_y, expected[f"scenario_{name}_y"], rtol=0.01)
    assert custom_config(scenario, 40).name != expected["tfds_names"][name]


@pytest.mark.parametrize(
    "fields",
    [
        {"rician_k_db": 5, "num_antennas": 2},
        {"rician_k_db": 5, "fixed_site": True, "num_antennas": 1},
        {"path_loss": "factory-sl"},
    ],
)
def test_unaffected_scenario_stores_no_slot_revision(fields):
    assert serialize_slot_revision(Scenario(**fields)) == {}


def test_factory_dl_checkpoint_opens_but_does_not_resume(release_directory, expected):
    path = release_directory / "checkpoints" / "cnn_factory_dl.keras"
    content = path.read_bytes()
    with pytest.raises(InputError, match=r"cannot resume .*factory-dl is now the maximum"):
        train_cnn(load_model(path), path, **expected["arguments"]["train"])
    assert path.read_bytes() == content


def test_search_on_fixed_rician_site_does_not_resume(release_directory, start_search):
    scenario = Scenario.load(release_directory / "scenarios" / "fixed_site_rician.json")
    path = release_directory / "search" / "search.json"
    update_json(path, lambda stored: stored.update(scenario.to_settings()))
    with pytest.raises(InputError, match=r"cannot resume .*one direction per link"):
        start_search(scenario)


def test_factory_dl_sweep_is_returned_only_if_finished(release_directory, expected):
    scenario = Scenario.load(release_directory / "scenarios" / "factory_dl.json")
    directory = release_directory / "sweep_partial_factory_dl"
    with pytest.raises(InputError, match=r"cannot resume .*factory-dl is now the maximum"):
        sweep(scenario, folder=directory, **expected["arguments"]["sweep"])
    assert list(directory.rglob("*.npz"))

    update_json(directory / "sweep.json", lambda stored: stored.update(num_points=1))
    with pytest.warns(UserWarning, match="slots of its scenario have changed"):
        actual = sweep(scenario, folder=directory, **expected["arguments"]["sweep"])
    assert actual == SweepResult.load(directory)

    options = expected["arguments"]["sweep"] | {"folder": directory / "new"}
    assert sweep(scenario, **options) == sweep(scenario, **options) != actual


@pytest.mark.parametrize("name", ["search.json", "trials/oracle.json", "trials/trial_0/trial.json"])
def test_deeply_nested_search_state_raises_input_error(
    release_directory, start_search, plain_scenario, name
):
    (release_directory / "search" / name).write_text("[" * 200_000)
    with pytest.raises(InputError, match=f"{name} is not a valid JSON state"):
        start_search(plain_scenario)
