import copy
import pickle
import subprocess
import sys

import pytest

from cfdetect import InputError, load_detector

MODULE_SOURCE = """
import numpy as np
from cfdetect import Detector
from eager_sibling import OFFSET

def compute_scores(y, pilots):
    from lazy_sibling import VALUE
    return np.full((len(y), pilots.shape[1]), OFFSET + VALUE)

class CustomDetector(Detector):
    name = "custom"

    def _score(self, slots):
        return compute_scores(slots.y, slots.pilots)

instance = CustomDetector()
"""
SOURCES = {"user_module": MODULE_SOURCE, "eager_sibling": "OFFSET = 1", "lazy_sibling": "VALUE = 2"}
ARGUMENTS = ([[[[1j]]]], [[1]])


@pytest.fixture(autouse=True)
def user_directory(tmp_path, monkeypatch):
    for name, source in SOURCES.items():
        (tmp_path / f"{name}.py").write_text(source)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    monkeypatch.chdir(tmp_path)
    yield
    for name in SOURCES:
        sys.modules.pop(name, None)


@pytest.mark.parametrize("name", ["compute_scores", "instance"])
@pytest.mark.parametrize("location", ["user_module", "user_module.py"])
def test_sibling_imports_leave_sys_path_unchanged(location, name, tmp_path, monkeypatch):
    expected_path = list(sys.path)
    detector = load_detector(f"{location}:{name}")
    assert sys.path == expected_path
    monkeypatch.chdir(tmp_path.parent)
    assert copy.deepcopy(detector).score(*ARGUMENTS) == 3
    assert sys.path == expected_path


def test_existing_sys_path_entry_keeps_its_index(tmp_path):
    sys.path.insert(1, str(tmp_path))
    expected_path = list(sys.path)
    load_detector("user_module:compute_scores").score(*ARGUMENTS)
    assert sys.path == expected_path


def test_failed_import_leaves_sys_path_unchanged():
    expected_path = list(sys.path)
    with pytest.raises(InputError, match="cannot import"):
        load_detector("absent_module:compute_scores")
    assert sys.path == expected_path


@pytest.mark.parametrize("name", ["compute_scores", "instance"])
def test_detector_unpickles_in_new_process(name, tmp_path):
    script = f"import pickle, sys; print(pickle.load(sys.stdin.buffer).score(*{ARGUMENTS}))"
    pickled = pickle.dumps(load_detector(f"user_module:{name}"))
    output = subprocess.check_output([sys.executable, "-P", "-c", script], input=pickled)
    assert output.strip() == b"[[3.]]"
