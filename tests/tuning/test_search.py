import json
import os
import socket
import subprocess
import sys

import pytest

from cfdetect import InputError, Scenario
from cfdetect.cli.main import main
from cfdetect.models import CnnOptions, UnfoldedOptions, load_model
from cfdetect.training import read_record
from cfdetect.tuning import search, tune

SMALL = Scenario(num_aps=3, num_users=11, pilot_length=5)
BUDGET = {"num_slots": 512, "validation_slots": 256, "false_alarm": 0.1, "progress": False}


def test_tune_rejects_directory_with_existing_model(tmp_path):
    (tmp_path / "best.keras").write_text("existing model")
    with pytest.raises(InputError, match="name another directory"):
        tune(SMALL, tmp_path, **BUDGET)


def test_tune_rejects_unresolvable_false_alarm_rate(tmp_path):
    with pytest.raises(InputError, match="cannot resolve"):
        tune(SMALL, tmp_path / "new", false_alarm=1e-7)


@pytest.mark.slow
def test_tune_resumes_after_failed_and_interrupted_trials(tmp_path, monkeypatch, capsys):
    errors = [None, InputError("training diverged"), KeyboardInterrupt(), None]

    def train(model, path, **options):
        if error := errors.pop(0):
            raise error
        return original(model, path, **options)

    original = search.train_cnn
    monkeypatch.setattr(search, "train_cnn", train)
    with pytest.raises(KeyboardInterrupt):
        tune(SMALL, tmp_path, num_trials=3, **BUDGET)
    search_result = tune(SMALL, tmp_path, num_trials=3, **BUDGET)

    assert not errors
    assert "Trial 1 failed: training diverged" in capsys.readouterr().out
    assert sorted(trial["trial"] for trial in search_result.trials) == [0, 2]
    best, second = search_result.trials
    assert best["val_miss_rate"] <= second["val_miss_rate"]
    checkpoint = tmp_path / "trials" / f"trial_{best['trial']}" / "model.keras"
    assert read_record(checkpoint)["history"][-1]["val_miss_rate"] == best["val_miss_rate"]
    assert load_model(search_result.best).options == load_model(checkpoint).options
    assert load_model(search_result.baseline).options == CnnOptions()
    assert "| 0 (paper) |" in search_result.format_table()
    with pytest.raises(InputError, match="num_slots=512, not 1024"):
        tune(SMALL, tmp_path, **BUDGET | {"num_slots": 1024})


@pytest.mark.slow
def test_distributed_search_completes_all_trials(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    SMALL.save(tmp_path / "small.json")
    command = "-m cfdetect tune small.json --trials 3 --slots 512 --validation-slots 256 --out out"
    environment = os.environ | {
        "KERASTUNER_ORACLE_IP": "127.0.0.1",
        "KERASTUNER_ORACLE_PORT": str(port),
        "no_grpc_proxy": "127.0.0.1",
    }
    processes = [
        subprocess.Popen(
            [sys.executable, *command.split()],
            cwd=tmp_path,
            env=environment | {"KERASTUNER_TUNER_ID": name},
            stdout=subprocess.PIPE,
            text=True,
        )
        for name in ("chief", "tuner0", "tuner1")
    ]
    try:
        chief, *workers = (process.communicate(timeout=300)[0] for process in processes)
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0, 0, 0]
    counts = [output.count("Trial ") for output in workers]
    assert sum(counts) == 3
    assert min(counts) > 0
    trials = [json.loads(path.read_text()) for path in tmp_path.glob("out/trials/*/trial.json")]
    assert [trial["status"] for trial in trials] == ["COMPLETED"] * 3
    assert "0 (paper)" in chief
    assert load_model(tmp_path / "out" / "best.keras").scenario == SMALL


@pytest.mark.slow
def test_tune_command_supports_unfolded(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    SMALL.save("small.json")
    budget = "--trials 1 --slots 8 --validation-slots 8 --false-alarm 0.1"
    assert main(f"tune small.json --model unfolded {budget} --out out".split()) == 0
    assert "| 0 (default) |" in capsys.readouterr().out
    assert load_model("out/best.keras").options == UnfoldedOptions()
