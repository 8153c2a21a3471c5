"""Writes one small file of every stored format. Run it on release 0.1.0 only: see README.md."""

import json
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from unittest import mock

import numpy as np

import cfdetect
from cfdetect import Scenario, Simulator, scoring
from cfdetect.datasets import custom_config
from cfdetect.files import save_slots
from cfdetect.models import (
    build_cnn,
    build_unfolded,
    load_model,
    load_unfolded,
    pack_cnn,
    unpack_cnn,
)
from cfdetect.models.unfolded import pack_unfolded
from cfdetect.scenario import TYPICAL_FAULTS
from cfdetect.slots import as_real
from cfdetect.training import pretrain_unfolded, resumable, train_cnn, train_unfolded
from cfdetect.tuning import hypermodel, search, tune

DIRECTORY = Path(__file__).parent
PLAIN = Scenario(num_aps=3, num_antennas=2, num_users=12, pilot_length=8, activity_prob=0.15)
PILOT_MATRIX = np.exp(2j * np.pi * np.random.default_rng(0).random((4, 5))).round(3)
SCENARIOS = {
    "plain": PLAIN,
    "tables": Scenario.preset(
        "paper",
        pilots=PILOT_MATRIX,
        ap_positions_m=[[0, 0], [400, 100]],
        user_positions_m=[[10, 20], [300, 50], [150, 250], [90, 400], [380, 390]],
        activity_prob=[0.1, 0.2, 0.3, 0.2, 0.1],
        path_loss=[30.5, 36.7],
    ),
    "measured_snr": PLAIN.replace(measured_snr_db=[[10, 0, -5], [3, 12, 1]]),
    "unused_carrier": PLAIN.replace(path_loss="urban", carrier_ghz=3.5),
    "factory_dl": PLAIN.replace(path_loss="factory-dl", area_side_m=60),
    "fixed_site": PLAIN.replace(fixed_site=True, site_seed=3),
    "fixed_site_rician": PLAIN.replace(fixed_site=True, rician_k_db=5),
    "impairments": PLAIN.replace(**TYPICAL_FAULTS),
}
SLOT_ARRAYS = ("y", "pilots", "active", "gain", "noise_power", "activity_prob")
CNN_OPTIONS = {"filters": [2], "units": [4], "mixed_precision": False}
UNFOLDED_OPTIONS = {"screening_depth": 1, "depth": 1, "exact_depth": 1, "width": 1}
ARGUMENTS = {
    "evaluate": {"num_slots": 40, "false_alarms": [0.2, 0.1], "calibration_slots": 20, "seed": 1},
    "sweep": {
        "over": {"num_aps": [2, 3]},
        "detectors": ["correlation"],
        "num_slots": 300,
        "false_alarms": [0.1, 0.01],
        "progress": False,
    },
    "train": {
        "num_slots": 16,
        "batch_size": 4,
        "validation_slots": 8,
        "checkpoint_slots": 8,
        "false_alarm": 0.1,
        "progress": False,
    },
    "tune": {
        "num_trials": 2,
        "num_slots": 256,
        "validation_slots": 256,
        "false_alarm": 0.1,
        "progress": False,
    },
}
expected_values = {"arguments": ARGUMENTS}
expected_arrays = {}


def run_until_interrupt(owner, name, call_count, function, *args, **kwargs):
    """Runs `function`, and interrupts it after `call_count` calls of `owner.name`."""
    original, calls = getattr(owner, name), []

    def call_and_interrupt(*args, **kwargs):
        result = original(*args, **kwargs)
        calls.append(name)
        if len(calls) == call_count:
            raise KeyboardInterrupt
        return result

    with mock.patch.object(owner, name, call_and_interrupt), suppress(KeyboardInterrupt):
        function(*args, **kwargs)


def write_scenarios():
    expected_values["tfds_names"] = {}
    for name, scenario in SCENARIOS.items():
        scenario.save(DIRECTORY / "scenarios" / f"{name}.json")
        expected_values["tfds_names"][name] = custom_config(scenario, num_slots=40).name
        expected_arrays[f"scenario_{name}_y"] = Simulator(scenario, 1, "test").draw(2).y


def write_slots():
    slots = Simulator(SCENARIOS["impairments"], 1, "test").draw(5)
    for name in ("slots.npz", "slots.npy", "slots_v5.mat", "slots_v73.mat", "slots.h5"):
        save_slots(DIRECTORY / "slots" / name, slots, mat73="v73" in name)
    for name in (*SLOT_ARRAYS, "true_gain", "true_noise_power"):
        expected_arrays[f"slots_{name}"] = getattr(slots, name)


def write_results():
    result = cfdetect.evaluate(PLAIN, ["correlation", "amp"], **ARGUMENTS["evaluate"])
    result.save(DIRECTORY / "result.npz")
    result.save_csv(DIRECTORY / "summary.csv")
    expected_values["result_table"] = result.table()
    sweep = cfdetect.sweep(PLAIN, folder=DIRECTORY / "sweep_finished", **ARGUMENTS["sweep"])
    sweep.save_csv(DIRECTORY / "sweep_finished" / "sweep.csv")
    for name, directory in (("plain", "sweep_partial"), ("factory_dl", "sweep_partial_factory_dl")):
        options = ARGUMENTS["sweep"] | {"folder": DIRECTORY / directory}
        run_until_interrupt(scoring.Chunk, "save", 3, cfdetect.sweep, SCENARIOS[name], **options)


def write_thresholds():
    slots = Simulator(SCENARIOS["fixed_site"], 1, "test").draw(300)
    adaptive = cfdetect.load_detector("adaptive")
    adaptive.adapt(slots.y, slots.pilots)
    adaptive.save(DIRECTORY / "site.npz")
    expected_values["site_is_fixed"] = adaptive.site_is_fixed
    for name in ("gain", "noise_power", "activity_prob"):
        expected_arrays[f"site_{name}"] = getattr(adaptive, name)
    expected_arrays["site_scores"] = adaptive.score_slots(slots[:8])
    detectors = {"unfolded": "unfolded", "pooled": "pooled", "site": str(DIRECTORY / "site.npz")}
    for name, detector in detectors.items():
        thresholds = {
            "decoys": cfdetect.detect(slots.y, slots.pilots, 0.01, detector).threshold,
            "labels": cfdetect.calibrate(slots, 0.01, detector),
        }
        for method, threshold in thresholds.items():
            threshold.save(DIRECTORY / "thresholds" / f"{name}_{method}.json")
            detections = cfdetect.detect(slots.y, slots.pilots, None, detector, threshold=threshold)
            expected_arrays[f"threshold_{name}_{method}_active"] = detections.active


def write_checkpoint(name, build_model, train):
    """Keeps the first of two checkpoints, and the history and scores after the second."""
    path = DIRECTORY / "checkpoints" / f"{name}.keras"
    original = resumable._save

    def save_and_copy_first(model, temporary_path, *args):
        original(model, temporary_path, *args)
        if not path.exists():
            path.parent.mkdir(exist_ok=True)
            shutil.copy(temporary_path, path)

    model = build_model()
    with (
        tempfile.TemporaryDirectory() as directory,
        mock.patch.object(resumable, "_save", save_and_copy_first),
    ):
        history = train(model, Path(directory, "model.keras"), **ARGUMENTS["train"])
    expected_values[f"{name}_history"] = history
    expected_arrays[f"{name}_resumed_scores"] = compute_scores(model)


def compute_scores(model):
    return np.asarray(model(as_real(expected_arrays["scenario_plain_y"])))


def write_models():
    write_checkpoint("cnn", lambda: build_cnn(PLAIN, 0, **CNN_OPTIONS), train_cnn)
    factory = SCENARIOS["factory_dl"]
    write_checkpoint("cnn_factory_dl", lambda: build_cnn(factory, 0, **CNN_OPTIONS), train_cnn)
    write_checkpoint(
        "unfolded", lambda: build_unfolded(PLAIN, 0, **UNFOLDED_OPTIONS), train_unfolded
    )
    (DIRECTORY / "models").mkdir()
    for name, pack, unpack in (
        ("cnn", pack_cnn, unpack_cnn),
        ("unfolded", pack_unfolded, lambda path: load_unfolded(PLAIN, path)),
    ):
        model = load_model(DIRECTORY / "checkpoints" / f"{name}.keras")
        model.save(DIRECTORY / "models" / f"{name}.keras")
        expected_arrays[f"{name}_scores"] = compute_scores(model)
        pack(model, DIRECTORY / "models" / f"{name}.npz")
        packed_model = unpack(DIRECTORY / "models" / f"{name}.npz")
        expected_arrays[f"{name}_packed_scores"] = compute_scores(packed_model)
    simulator = Simulator(SCENARIOS["impairments"]).as_model(2)
    simulator.save(DIRECTORY / "models" / "simulator.keras")
    y, active = simulator(np.array([1, 2], np.int64))
    expected_arrays.update(simulator_y=np.asarray(y), simulator_active=np.asarray(active))


def write_search():
    """Trial 0 is complete, with a small CNN substituted for the paper's. Trial 1 has started."""
    trial_paths = []

    def train_first_trial(model, path, **options):
        trial_paths.append(path)
        if len(trial_paths) > 1:
            raise KeyboardInterrupt
        return train_cnn(model, path, **options)

    def build_small_cnn(scenario, seed, **options):
        return build_cnn(scenario, seed, **options | CNN_OPTIONS)

    with (
        mock.patch.object(hypermodel, "build_cnn", build_small_cnn),
        mock.patch.object(search, "train_cnn", train_first_trial),
        suppress(KeyboardInterrupt),
    ):
        tune(PLAIN, DIRECTORY / "search", **ARGUMENTS["tune"])


def write_pretraining_checkpoint():
    path = DIRECTORY / "checkpoints" / "unfolded_pretraining.keras"
    model = build_unfolded(seed=0, **UNFOLDED_OPTIONS)
    expected_values["pretraining_history"] = pretrain_unfolded(model, path, 1, progress=False)


if __name__ == "__main__":
    for write in (
        write_scenarios,
        write_slots,
        write_results,
        write_thresholds,
        write_models,
        write_search,
        write_pretraining_checkpoint,
    ):
        write()
        (DIRECTORY / "expected.json").write_text(json.dumps(expected_values, indent=2) + "\n")
        np.savez_compressed(DIRECTORY / "expected.npz", **expected_arrays)
        print(write.__name__, flush=True)
