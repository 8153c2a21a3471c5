"""The wheel is complete, and runs outside the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from cfdetect import InputError
from cfdetect.export import export_model
from cfdetect.result import Result

ROOT = Path(__file__).parents[1]

# Permissions do not apply to the superuser, so the hook blocks writes as well as connections.
READ_ONLY_OFFLINE_SCRIPT = """
import os, sys
site = os.environ["PYTHONPATH"]

def block_writes_and_sockets(event, arguments):
    is_write = event == "os.mkdir" or event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    if is_write and str(arguments[0]).startswith(site):
        raise PermissionError(13, "read-only", arguments[0])
    if event in ("socket.connect", "socket.getaddrinfo"):
        os._exit(99)

sys.addaudithook(block_writes_and_sockets)
from cfdetect.cli import main
assert main.__file__.startswith(site)
sys.exit(main.main("evaluate --slots 60".split()))
"""


@pytest.mark.slow
def test_evaluate_runs_offline_from_read_only_installation(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT / "cfdetect", source / "cfdetect", ignore=lambda *_: ["__pycache__"])
    for name in ("setup.cfg", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    install = (
        "-m pip install --quiet --no-deps --no-index --no-build-isolation --no-compile --target"
    )
    subprocess.run([sys.executable, *install.split(), site, source], check=True)
    installed_paths = sorted(site.rglob("*"))
    environment = os.environ | {"PYTHONPATH": str(site), "XDG_CACHE_HOME": str(tmp_path / "cache")}
    command = [sys.executable, "-c", READ_ONLY_OFFLINE_SCRIPT]
    subprocess.run(command, cwd=tmp_path, env=environment, check=True)
    result = Result.load(tmp_path / "results/result.npz")
    assert result.miss_rate("unfolded") == 0
    assert result.miss_rate("cnn", 0.04) < 0.16
    assert sorted(site.rglob("*")) == installed_paths


@pytest.mark.slow
@pytest.mark.parametrize(
    ("extra", "module"), [("onnx", "tf2onnx"), ("litert", "ai_edge_litert.interpreter")]
)
def test_missing_extra_error_gives_install_command(extra, module, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=rf'pip install "\.\[{extra}\]"'):
        export_model("unfolded", tmp_path / "exported", extra)
