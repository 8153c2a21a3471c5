import argparse
import subprocess
import sys

import numpy as np
import pytest

from cfdetect import InputError, load_detector
from cfdetect.cli import evaluate as command
from cfdetect.cli.main import COMMANDS, main
from cfdetect.cli.options import add_scenario_arguments, build_scenario
from cfdetect.files import save_slots
from cfdetect.result import Result
from cfdetect.scenario import TYPICAL_FAULTS, Scenario
from cfdetect.simulation.simulator import Simulator

SMALL_SCENARIO = Scenario(num_aps=3, num_antennas=2, num_users=30, pilot_length=7)
QUICK_OPTIONS = ["--detector", "correlation", "--slots", "50"]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    SMALL_SCENARIO.save("small.json")


def parse_scenario(*argv):
    parser = argparse.ArgumentParser()
    add_scenario_arguments(parser)
    return build_scenario(parser.parse_args(argv))


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("num_aps=1e2", 100),
        ("activity_prob=.5", 0.5),
        ("wrap_around=True", True),
        ("rician_k_db=None", None),
        ("path_loss=urban", "urban"),
        ("path_loss=30, 36.", (30, 36)),
        ("ap_positions_m=[0,1],[2,3]", ((0, 1), (2, 3))),
    ],
)
def test_set_parses_value_types(text, value):
    assert getattr(parse_scenario("--set", text), text.partition("=")[0]) == value


def test_set_reads_tables_from_files(tmp_path):
    (tmp_path / "aps.csv").write_text("x,y\n1,2\n3,4\n5,6\n7,8\n")
    np.save("prob.npy", np.linspace(0, 1, 30))
    fields = ["ap_positions_m=aps.csv", "activity_prob=prob.npy"]
    actual = parse_scenario("small.json", *(f"--set={field}" for field in fields))
    assert (actual.num_aps, actual.activity_prob[-1]) == (4, 1)


def test_set_overrides_link_faults():
    actual = parse_scenario("--link-faults", "--set", "fronthaul_bits=3")
    assert actual.fronthaul_bits == 3
    assert actual.dead_ap_prob == TYPICAL_FAULTS["dead_ap_prob"]


def test_evaluate_prints_a_table_and_writes_files_that_plot_reads(tmp_path, capsys):
    assert main(["evaluate", "small.json", *QUICK_OPTIONS, "--seed", "4", "--calibrate", "30"]) == 0
    result = Result.load("results/result.npz")
    assert (result.scenario, result.seed, result.calibration_slots) == (SMALL_SCENARIO, 4, 30)
    assert result.table() in capsys.readouterr().out
    assert main(["plot", "results", "--linear", "--out", "results/roc.pdf"]) == 0
    written = {path.name for path in (tmp_path / "results").iterdir()}
    assert written == {"result.npz", "summary.csv", "roc.png", "roc.pdf"}


def test_evaluate_does_not_overwrite_input_file(tmp_path, capsys):
    (tmp_path / "own.py").write_text(
        "def score_with_noise_power(y, pilots, noise_power):\n"
        "    assert (noise_power == 2).all()\n"
        "    return abs(pilots.conj().T @ y).sum((1, 3))\n"
    )
    save_slots("result.npz", Simulator(SMALL_SCENARIO).draw(45).replace(noise_power=None))
    before = (tmp_path / "result.npz").read_bytes()
    options = [
        "evaluate",
        "result.npz",
        "--detector",
        "own:score_with_noise_power",
        "--noise-power",
        "2",
    ]
    assert main([*options, "--out", "."]) == 2
    assert "is an input" in capsys.readouterr().err
    assert (tmp_path / "result.npz").read_bytes() == before
    assert main(options) == 0
    assert "result.npz: 45 slots" in capsys.readouterr().out


@pytest.mark.slow
def test_evaluate_opens_benchmark_by_name(tmp_path, monkeypatch, capsys):
    from cfdetect.datasets import CellFreeActivity, custom_config

    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    config = custom_config(SMALL_SCENARIO)
    CellFreeActivity(config=config, data_dir=tmp_path).download_and_prepare()
    assert main(["evaluate", f"cell_free_activity/{config.name}", *QUICK_OPTIONS]) == 0
    assert f"cell_free_activity/{config.name}" in capsys.readouterr().out
    assert Result.load("results/result.npz").scenario == SMALL_SCENARIO


def test_sweep_shows_progress_and_writes_files_that_plot_reads(tmp_path, capsys):
    assert (
        main(["sweep", "small.json", "--over", "pilot_family=gaussian,qpsk", *QUICK_OPTIONS]) == 0
    )
    output = capsys.readouterr()
    assert "2 of 2 points" in output.out and "100/100" in output.err
    assert main(["plot", "results/sweep.json"]) == 0
    written = {path.name for path in (tmp_path / "results").iterdir()}
    assert written == {"sweep.json", "sweep.csv", "sweep.tex", "sweep.png", "plot.png"}


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("evalute", "did you mean 'evaluate'"),
        ("evaluate --slots many", "--slots"),
        ("evaluate --slots 0", "at least 1"),
        ("evaluate urbn", "did you mean 'urban'"),
        ("evaluate missing.json", "missing.json: No such file"),
        ("evaluate --set num_ap=3", "did you mean 'num_aps'"),
        ("evaluate --set num_aps", "FIELD=VALUE"),
        ("evaluate --set pilots=missing.csv", "missing.csv"),
        ("evaluate --detector poled", "did you mean 'pooled'"),
        ("evaluate --noise-power 2", "is for reading a file"),
        ("evaluate capture.mat --set num_aps=3", "this is a file"),
        ("evaluate --out small.json/results", "cannot write into small.json"),
        ("sweep --over num_aps=1 --over num_aps=2", "twice"),
        ("plot .", "holds neither"),
        ("plot small.json", "not a result of `sweep`"),
    ],
)
def test_invalid_input_prints_one_line_and_writes_nothing(tmp_path, capsys, command_line, message):
    assert main(command_line.split()) != 0
    (output,) = capsys.readouterr().err.splitlines()
    assert message in output
    assert [path.name for path in tmp_path.iterdir()] == ["small.json"]


@pytest.mark.parametrize(("error", "status"), [(KeyboardInterrupt, 130), (MemoryError, 1)])
def test_interruption_prints_one_line(monkeypatch, capsys, error, status):
    def raise_error(args):
        raise error

    monkeypatch.setattr(command, "run_command", raise_error)
    assert main(["evaluate"]) == status
    assert len(capsys.readouterr().err.splitlines()) == 1


def test_help_and_usage_errors_import_no_heavy_modules():
    script = f"""
import contextlib, sys
from cfdetect.cli.main import main
for name in {list(COMMANDS)}:
    with contextlib.suppress(SystemExit):
        main([name, "--help"])
    main([name, "--nonsense"])
for command_line in ("--set num_ap=1", "--slots 0", "--detector pooled --detector poled"):
    main(["evaluate", *command_line.split()])
print(sorted({{"tensorflow", "keras", "numba", "matplotlib"}} & set(sys.modules)))
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert process.stdout.splitlines()[-1] == "[]"


@pytest.mark.slow
def test_tensorflow_starts_silently(monkeypatch):
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL")
    command_line = [sys.executable, "-m", "cfdetect", "evaluate", "small.json", *QUICK_OPTIONS]
    process = subprocess.run(command_line, capture_output=True, text=True)
    assert (process.returncode, process.stderr) == (0, "")


@pytest.mark.slow
def test_command_ignores_keras_backend_variable(monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "jax")
    save_slots("slots.npz", Simulator(SMALL_SCENARIO).draw(4))
    arguments = "-m cfdetect detect slots.npz --threshold 0 --out decisions.csv"
    process = subprocess.run([sys.executable, *arguments.split()], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr


@pytest.mark.parametrize("name", ["cnn", "unfolded", "adaptive"])
def test_neural_detector_rejects_other_keras_backend(monkeypatch, name):
    monkeypatch.setattr("keras.backend.backend", lambda: "jax")
    with pytest.raises(InputError, match="KERAS_BACKEND=tensorflow"):
        load_detector(name)
