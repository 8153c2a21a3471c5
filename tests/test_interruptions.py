"""Long jobs under a full disk and SIGKILL: saved state is preserved, and the job resumes."""

import subprocess
import sys
import time
from pathlib import Path

import pytest

from cfdetect import Scenario
from cfdetect.cli.main import main
from cfdetect.datasets import custom_config, open_benchmark
from cfdetect.models import load_model
from cfdetect.result.sweep_result import SweepResult
from cfdetect.training import read_record

pytestmark = pytest.mark.slow

SMALL = Scenario(num_aps=3, num_users=11, pilot_length=5)
BUILD_SCRIPT = Path(__file__).parents[1] / "datasets/build.py"
SWEEP_ARGUMENTS = "sweep small.json --over num_aps=3,4 --detector correlation --slots 9000"
# A limit on the size of files fails a write half-way, as a full disk does.
FILE_SIZE_LIMIT_PREFIX = ["bash", "-c", 'ulimit -f 1; exec "$@"', "-"]


def check_training():
    assert read_record("m.keras")["history"][-1]["step"] == 48


def check_search():
    assert load_model("out/best.keras").scenario == SMALL


def check_sweep():
    assert main(f"{SWEEP_ARGUMENTS} --out uninterrupted".split()) == 0
    actual, expected = (SweepResult.load(f"{name}/sweep.json") for name in ("out", "uninterrupted"))
    for ap_count in (3, 4):
        miss_rate = actual.miss_rate("correlation", 0.1, num_aps=ap_count)
        assert 0 < miss_rate == expected.miss_rate("correlation", 0.1, num_aps=ap_count)


def check_benchmark():
    assert len(open_benchmark(custom_config(SMALL).name, data_dir="data")[1]) == 10_000


# The command, a glob pattern that matches once it is running, and the check of its output.
JOBS = {
    "train": (
        "-m cfdetect train small.json --slots 12288 --checkpoint-slots 1024 "
        "--validation-slots 256 --out m.keras",
        "m.keras",
        check_training,
    ),
    "tune": (
        "-m cfdetect tune small.json --trials 2 --slots 512 --validation-slots 256 --out out",
        "out/trials/trial_1/trial.json",
        check_search,
    ),
    "sweep": (
        f"-m cfdetect {SWEEP_ARGUMENTS} --out out",
        "out/sweep.json",
        check_sweep,
    ),
    "tfds": (f"{BUILD_SCRIPT} small.json", "data/**/*validation.tfrecord*", check_benchmark),
}


@pytest.mark.parametrize("job", JOBS)
def test_job_resumes_after_sigkill_and_full_disk(job, tmp_path, monkeypatch):
    arguments, progress_file_pattern, check = JOBS[job]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TFDS_DATA_DIR", "data")
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    SMALL.save("small.json")
    command = [sys.executable, *arguments.split()]
    with subprocess.Popen(command) as process:
        while process.poll() is None and not any(tmp_path.glob(progress_file_pattern)):
            time.sleep(0.02)
        process.kill()
    assert process.returncode == -9

    full_disk_run = subprocess.run(
        [*FILE_SIZE_LIMIT_PREFIX, *command], capture_output=True, text=True
    )
    assert full_disk_run.returncode in (1, 2)
    assert "Traceback" not in full_disk_run.stderr, full_disk_run.stderr
    assert "File too large" in full_disk_run.stderr
    subprocess.run(command, check=True)
    check()
