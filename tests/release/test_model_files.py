"""Models of release 0.1.0 give the same scores, and its checkpoints and searches resume."""

import json
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from cfdetect.models import build_cnn, build_unfolded, load_model, load_unfolded, unpack_cnn
from cfdetect.slots import convert_to_real
from cfdetect.training import pretrain_unfolded, read_record, train_cnn, train_unfolded
from cfdetect.tuning import tune

CNN_OPTIONS = {"filters": [2], "units": [4], "mixed_precision": False}
UNFOLDED_OPTIONS = {"screening_depth": 1, "depth": 1, "exact_depth": 1, "width": 1}
parametrize_model = pytest.mark.parametrize("name", ["cnn", "unfolded"])


def assert_scores_close(model, expected, key):
    actual = model(convert_to_real(expected["scenario_plain_y"]))
    assert_allclose(actual, expected[key], rtol=1e-3, atol=1e-3)


@parametrize_model
def test_keras_model_gives_same_scores(release_directory, expected, name):
    model = load_model(release_directory / "models" / f"{name}.keras")
    assert_scores_close(model, expected, f"{name}_scores")


@parametrize_model
def test_packed_model_gives_same_scores(release_directory, expected, plain_scenario, name):
    path = release_directory / "models" / f"{name}.npz"
    model = unpack_cnn(path) if name == "cnn" else load_unfolded(plain_scenario, path)
    assert_scores_close(model, expected, f"{name}_packed_scores")


@parametrize_model
def test_model_config_has_released_keys(release_directory, name):
    path = release_directory / "models" / f"{name}.keras"
    with zipfile.ZipFile(path) as archive:
        stored = json.loads(archive.read("config.json"))["config"]
    for key, value in stored["options"].items():
        if isinstance(value, dict):  # Keras wraps a tuple in a dict.
            stored["options"][key] = value["config"]
    assert json.loads(json.dumps(load_model(path).get_config())) == stored


def test_simulation_layers_give_same_slots(release_directory, expected):
    model = load_model(release_directory / "models" / "simulator.keras")
    y, active = model(np.array([1, 2], np.int64))
    assert_allclose(y, expected["simulator_y"], atol=1e-4 * np.abs(expected["simulator_y"]).max())
    assert_array_equal(active, expected["simulator_active"])


@pytest.mark.parametrize("name", ["cnn", "cnn_factory_dl", "unfolded"])
def test_checkpoint_keeps_its_history(release_directory, expected, name):
    record = read_record(release_directory / "checkpoints" / f"{name}.keras")
    assert record["history"] == expected[f"{name}_history"][:1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "build", "options", "train"),
    [
        ("cnn", build_cnn, CNN_OPTIONS, train_cnn),
        ("unfolded", build_unfolded, UNFOLDED_OPTIONS, train_unfolded),
    ],
    ids=["cnn", "unfolded"],
)
def test_checkpoint_resumes(
    release_directory, expected, plain_scenario, name, build, options, train
):
    # The seed differs from the checkpoint's, so the scores match only if weights are restored.
    model = build(plain_scenario, 7, **options)
    path = release_directory / "checkpoints" / f"{name}.keras"
    released_settings = read_record(path)["settings"]
    history = train(model, path, **expected["arguments"]["train"])
    assert history[0] == expected[f"{name}_history"][0]
    assert history[1]["val_loss"] == pytest.approx(expected[f"{name}_history"][1]["val_loss"], 1e-2)
    assert_scores_close(model, expected, f"{name}_resumed_scores")
    assert read_record(path)["settings"] == released_settings


def test_pretraining_checkpoint_is_restored(release_directory, expected):
    model = build_unfolded(seed=7, **UNFOLDED_OPTIONS)
    path = release_directory / "checkpoints" / "unfolded_pretraining.keras"
    assert pretrain_unfolded(model, path, 1, progress=False) == expected["pretraining_history"]
    np.testing.assert_equal(model.get_weights(), load_model(path).get_weights())


@pytest.mark.slow
def test_search_resumes_at_interrupted_trial(release_directory, expected, plain_scenario):
    directory = release_directory / "search"
    stored_trials = [
        json.loads((directory / "trials" / f"trial_{index}" / "trial.json").read_bytes())
        for index in range(2)
    ]
    result = tune(plain_scenario, directory, **expected["arguments"]["tune"])
    trials = {trial["trial"]: trial for trial in result.trials}
    assert trials[0]["val_miss_rate"] == stored_trials[0]["score"]
    assert stored_trials[1]["hyperparameters"]["values"].items() <= trials[1].items()
    assert load_model(directory / "paper.keras").options.units == (4,)
