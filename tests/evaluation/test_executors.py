"""Evaluations and sweeps on real processes, which only ever listen on loopback."""

import multiprocessing
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import pytest

from cfdetect.cli.main import main
from cfdetect.errors import InputError
from cfdetect.evaluation.comparison import evaluate
from cfdetect.scenario import Scenario

pytestmark = pytest.mark.slow

SMALL = Scenario(num_aps=3, num_antennas=2, num_users=30, pilot_length=7)
SWEEP = ["sweep", "small.json", "--over", "pilot_length=5,7", "--slots", "1500"]

# On its third full batch, a process that finds the file `exit` or `hang` removes it and does so.
FAULT_INJECTION_SCRIPT = """
import os, pathlib, time
batches = []
def score(y, pilots):
    batches.append(len(y))
    for failure_mode in ("exit", "hang"):
        path = pathlib.Path(__file__).with_name(failure_mode)
        if batches.count(256) == 3 and path.exists():
            path.unlink()
            os._exit(1) if failure_mode == "exit" else time.sleep(600)
    return abs(pilots.conj().T @ y).sum((1, 3))
"""


@pytest.fixture
def command(tmp_path, monkeypatch):
    """A sweep, which has been run without interruption into `uninterrupted`."""
    monkeypatch.chdir(tmp_path)
    SMALL.save("small.json")
    module = tmp_path / f"fault_injection_{tmp_path.name}.py"
    module.write_text(FAULT_INJECTION_SCRIPT)
    arguments = [*SWEEP, "--detector", f"{module}:score"]
    assert main([*arguments, "--out", "uninterrupted"]) == 0
    return arguments


def compare_output_files(directory):
    files = ("sweep.csv", "sweep.tex")
    contents = [
        [(directory / out / name).read_bytes() for name in files]
        for out in ("uninterrupted", "results")
    ]
    return contents[0] == contents[1]


def test_killed_sweep_resumes_to_identical_files(command, tmp_path):
    (tmp_path / "hang").touch()
    with subprocess.Popen([sys.executable, "-m", "cfdetect", *command]) as process:
        while (tmp_path / "hang").exists() and process.poll() is None:
            time.sleep(0.1)
        process.kill()
    assert len(list(tmp_path.glob("results/.sweep-chunks/**/*.npz"))) == 2
    assert main([*command, "--seed", "1"]) == 2
    assert main(command) == 0
    assert compare_output_files(tmp_path)


def test_dask_worker_loss_gives_identical_files(command, tmp_path):
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        local_directory=tmp_path,
    ) as cluster:
        (tmp_path / "exit").touch()
        assert main([*command, "--scheduler", cluster.scheduler_address]) == 0
    assert not (tmp_path / "exit").exists()
    assert compare_output_files(tmp_path)


def test_process_pool_matches_serial_run():
    options = {"detectors": ["correlation"], "num_slots": 1500, "calibration_slots": 300}
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        assert evaluate(SMALL, executor=pool, **options).rows == evaluate(SMALL, **options).rows


@pytest.mark.skipif(sys.platform != "linux", reason="pools fork only on Linux")
class TestForkingPools:
    def test_fork_before_tensorflow_starts(self):
        script = (
            "import concurrent.futures as c, multiprocessing as m\n"
            "import cfdetect.evaluation.comparison as e\n"
            "with c.ProcessPoolExecutor(1, m.get_context('fork')) as pool:\n"
            "    print(e.evaluate('short', 'correlation', num_slots=9, executor=pool).num_slots)"
        )
        assert subprocess.check_output([sys.executable, "-c", script], timeout=300) == b"9\n"

    def test_fork_after_tensorflow_starts_raises_input_error(self):
        evaluate(SMALL, "correlation", num_slots=9)
        pool = ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
        with pool, pytest.raises(InputError, match="spawn"):
            evaluate(SMALL, "correlation", num_slots=9, executor=pool)
