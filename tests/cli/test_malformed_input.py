"""Deeply nested JSON and corrupt archives raise InputError, which the commands print as a line."""

import numpy as np
import pytest

from cfdetect import InputError, Result, SweepResult, load_detector
from cfdetect.cli.main import main
from cfdetect.models import load_unfolded, unpack_cnn

NESTED_JSON = "[" * 200_000 + "]" * 200_000


@pytest.mark.parametrize(
    "load",
    [Result.load, SweepResult.load, load_detector, unpack_cnn, lambda p: load_unfolded(path=p)],
    ids=["result", "sweep", "site_profile", "packed_cnn", "packed_unfolded"],
)
@pytest.mark.parametrize("contents", ["nested_text", "nested_member", "list_member", "empty"])
def test_malformed_file_raises_input_error(tmp_path, load, contents):
    path = tmp_path / "file.npz"
    if contents.endswith("member"):
        text = NESTED_JSON if contents == "nested_member" else "[]"
        np.savez(path, header=text, config=text, format_version=1)
    else:
        path.write_text(NESTED_JSON if contents == "nested_text" else "")
    with pytest.raises(InputError, match="is damaged"):
        load(path)


@pytest.mark.parametrize(
    "command",
    [
        "evaluate --set num_aps={}",
        "sweep --over num_aps={}",
        "evaluate --set num_aps=2 --detector somp,picks={}",
    ],
)
def test_nested_option_gives_one_short_line(tmp_path, monkeypatch, capsys, command):
    monkeypatch.chdir(tmp_path)
    assert main(command.format(NESTED_JSON).split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "nested too deeply" in line
    assert len(line) < 200
