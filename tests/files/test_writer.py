import shutil
from contextlib import ExitStack

import numpy as np
import pytest

from cfdetect.errors import InputError
from cfdetect.files import load_slots, save_slots, writer
from cfdetect.files.decisions import write_decisions
from cfdetect.files.formats import open_variables
from cfdetect.slots import Slots

SLOTS = Slots(np.arange(420).reshape(5, 6, 7, 2) * 1j, np.eye(7, 11) + 1j)


@pytest.mark.parametrize("suffix", writer.SLOT_SUFFIXES)
def test_save_slots_expands_the_home_directory(tmp_path, monkeypatch, suffix):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    save_slots(f"~/slots{suffix}", SLOTS)
    assert [path.name for path in tmp_path.iterdir()] == ["home"]
    np.testing.assert_array_equal(load_slots(f"~/slots{suffix}").y, SLOTS.y)


@pytest.mark.parametrize(
    ("name", "max_mat5_bytes"), [("d.npz", 0), ("d.h5", 0), ("d.mat", 0), ("d.mat", 2**20)]
)
def test_write_decisions_round_trip(tmp_path, monkeypatch, name, max_mat5_bytes):
    monkeypatch.setattr(writer, "MAX_MAT5_BYTES", max_mat5_bytes)
    scores = np.arange(12, dtype=np.float32).reshape(4, 3)
    batches = [{"scores": part, "active": part > 4} for part in (scores[:3], scores[3:])]
    write_decisions(tmp_path / name, batches, 4, threshold=4.5, count=7, detector="amp")
    with ExitStack() as stack:
        variables = open_variables(tmp_path / name, stack)
        np.testing.assert_array_equal(variables["scores"].read(), scores)
        np.testing.assert_array_equal(variables["active"].read(), scores > 4)
        assert variables["threshold"].read().item() == 4.5
        assert variables["count"].read().item() == 7
        assert variables["detector"].text() == "amp"


def test_full_disk_leaves_the_existing_file(tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=100)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    (tmp_path / "slots.npz").write_text("old")
    with pytest.raises(InputError, match="GB free"):
        save_slots(tmp_path / "slots.npz", SLOTS)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
