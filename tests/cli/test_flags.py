import ast
import pickle
import re
import sys
from pathlib import Path

import numpy as np
import pytest

import cfdetect
from cfdetect.cli.flags import format_arguments
from cfdetect.cli.main import main
from cfdetect.errors import Arguments, InputError


def test_strings_outside_cli_contain_no_flags():
    root = Path(cfdetect.__file__).parent
    locations = [
        f"{path}:{node.lineno}"
        for path in root.rglob("*.py")
        if not path.is_relative_to(root / "cli")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Constant)
        and isinstance(node.value, str)
        and re.search(r"(?<![\w-])--[a-z]", node.value)
    ]
    assert locations == []


@pytest.mark.parametrize(
    ("arguments", "python_text", "shell_text"),
    [
        (Arguments(noise_power=None), "`noise_power`", "--noise-power"),
        (Arguments(pilot_check=False), "pilot_check=False", "--no-pilot-check"),
        (Arguments("calibrate", calibration="FILE"), "calibrate", "--calibration FILE"),
        (
            Arguments(axes=("ap*antenna", "gain=ap"), antennas=2),
            'axes=["ap*antenna", "gain=ap"], antennas=2',
            "--axes 'ap*antenna' --axes gain=ap --antennas 2",
        ),
    ],
)
def test_arguments_survive_wrapping_and_pickling(arguments, python_text, shell_text):
    cause = InputError(t"{0.25:.1e} is {'bad'!r}", remedy=t"add {arguments}")
    assert pickle.loads(pickle.dumps(cause)).reason == "2.5e-01 is 'bad'"
    error = pickle.loads(pickle.dumps(InputError(t"file: {cause}")))
    assert str(error) == f"file: 2.5e-01 is 'bad': add {python_text}"
    assert error.format_message(format_arguments) == f"file: 2.5e-01 is 'bad': add {shell_text}"


def test_command_prints_layout_options_as_flags(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.savez("capture.npz", Y=np.zeros((7, 12, 5), complex), S=np.eye(7, 11) + 1j)
    assert main(["detect", "capture.npz", "--detector", "pooled", "--out", "active.csv"]) == 2
    assert "--axes 'symbol,ap*antenna,slot' --antennas 2 or" in capsys.readouterr().err


def test_main_removes_import_hook(monkeypatch):
    monkeypatch.setenv("TF_CPP_MIN_LOG_LEVEL", "3")
    finders = list(sys.meta_path)
    assert main(["unknown"]) == 2
    with pytest.raises(SystemExit):
        main(["--version"])
    assert sys.meta_path == finders
