"""Commands keep earlier results and measurements, and expand `~` in paths."""

from pathlib import Path

import numpy as np
import pytest

from cfdetect import Result, Scenario, Simulator, SweepResult, load_detector
from cfdetect.atomic import atomic_path, write_file_group
from cfdetect.cli.main import main
from cfdetect.files import load_slots, save_slots

SCENARIO = Scenario(num_aps=3, num_antennas=2, num_users=30, pilot_length=7)
RUN_OPTIONS = "small.json --detector correlation --slots 50"
FILE_NAMES = ("result.npz", "summary.csv", "roc.png")


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    SCENARIO.save("small.json")


def run_command(command):
    return main(command.split())


def read_files(directory="."):
    return {path.name: path.read_bytes() for path in Path(directory).iterdir()}


def write_group(text):
    writers = {Path("out", name): lambda path: path.write_text(text) for name in FILE_NAMES}
    return write_file_group(writers)


def test_second_evaluation_keeps_first_result(capsys):
    assert run_command(f"evaluate {RUN_OPTIONS} --seed 1") == 0
    first_files = read_files("results")
    assert run_command(f"evaluate {RUN_OPTIONS} --seed 2") == 0
    assert Result.load("results").seed == 2
    backups = {name.replace(".", ".1."): data for name, data in first_files.items()}
    assert backups.items() < read_files("results").items()
    assert "result.1.npz" in capsys.readouterr().out


def test_failed_figure_leaves_previous_output(monkeypatch):
    def fail(figure, path):
        raise OSError("disk full")

    write_group("previous")
    expected = read_files("out")
    monkeypatch.setattr("cfdetect.plots.save_figure", fail)
    assert run_command(f"evaluate {RUN_OPTIONS} --out out") == 1
    assert read_files("out") == expected


@pytest.mark.parametrize("failing_index", range(2 * len(FILE_NAMES)))
def test_interrupted_rename_is_reverted(monkeypatch, failing_index):
    write_group("previous")
    expected, replace, sources = read_files("out"), Path.replace, []

    def replace_or_interrupt(source, destination):
        sources.append(source)
        if len(sources) == failing_index + 1:
            raise KeyboardInterrupt
        return replace(source, destination)

    monkeypatch.setattr(Path, "replace", replace_or_interrupt)
    with pytest.raises(KeyboardInterrupt):
        write_group("new")
    assert read_files("out") == expected


def test_backups_share_an_unused_number():
    assert write_group("first") == write_group("first") == []
    Path("out/roc.1.png").write_text("unrelated")
    assert [path.name for path in write_group("second")] == [
        name.replace(".", ".2.") for name in FILE_NAMES
    ]
    assert Path("out/roc.1.png").read_text() == "unrelated"


def test_sweep_keeps_existing_table_and_reruns_without_backup():
    Path("sweep.csv").write_text("measured")
    for _ in range(2):
        assert run_command(f"sweep {RUN_OPTIONS} --over num_aps=3 --false-alarm 0.1 --out .") == 0
    assert [path.read_text() for path in Path().glob("sweep.?.*")] == ["measured"]


@pytest.mark.parametrize("output", ["s.npz", "s.npy", "s.mat", "s.mat --mat73", "s.h5"])
def test_simulate_replaces_only_its_own_output(output, capsys):
    name = output.split()[0]
    for slot_count in (3, 1, 2):
        assert run_command(f"simulate small.json --slots {slot_count} --out {output}") == 0
    assert len(load_slots(name)) == 2
    save_slots(name, Simulator(SCENARIO, seed=5).draw(4))
    expected = read_files()
    assert run_command(f"simulate small.json --slots 2 --out {output}") == 2
    assert "may hold measurements" in capsys.readouterr().err
    assert read_files() == expected


@pytest.mark.parametrize("key", ["y", "measured_y"])
def test_simulate_keeps_modified_output(key):
    command = "simulate small.json --slots 3 --out s.npz"
    assert run_command(command) == 0
    with np.load("s.npz") as stored:
        arrays = dict(stored)
    np.savez("s.npz", **arrays | {key: arrays["y"].conj()})
    expected = read_files()
    assert run_command(command) == 2
    assert read_files() == expected


def test_home_directory_is_expanded(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    SCENARIO.save("~/scenario.json")
    Path("home/own.py").write_text("def score(y, pilots): ...")
    assert load_detector("~/own.py:score").name == "score"
    assert run_command("evaluate ~/scenario.json --detector correlation --slots 50 --out=~/r") == 0
    assert run_command("plot ~/r --out=~/plot.png") == 0
    assert Result.load("~/r").scenario == SCENARIO
    with pytest.raises(FileNotFoundError, match=r"home/r/sweep\.json"):
        SweepResult.load("~/r")
    assert Path("home/plot.png").exists()
    assert not Path("~").exists()


def test_input_is_not_overwritten_through_home_directory(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("HOME", str(tmp_path))
    save_slots("capture.npz", Simulator(SCENARIO).draw(4))
    assert run_command("detect capture.npz --detector correlation --out=~/capture.npz") == 2
    assert "is an input" in capsys.readouterr().err


def test_file_name_may_start_with_tilde():
    with atomic_path("~old.txt") as path:
        path.write_text("contents")
    assert Path("~old.txt").read_text() == "contents"
