import subprocess
import sys
from contextlib import ExitStack

import h5py
import numpy as np
import pytest

from cfdetect.errors import InputError
from cfdetect.files import read_table
from cfdetect.files.formats import open_variables

TABLE = np.arange(6.0).reshape(2, 3)
RECORDER_SCRIPT = """
import sys, h5py
with h5py.File(sys.argv[1], "a", libver="latest") as file:
    file["pilots"] = [[1.0]]
    if sys.argv[2] == "swmr":
        file.swmr_mode = True
    print(flush=True)
    sys.stdin.read()
"""


def list_names(path):
    with ExitStack() as stack:
        return set(open_variables(path, stack))


def test_soft_links_are_followed(tmp_path):
    path = tmp_path / "links.h5"
    with h5py.File(path, "w") as file:
        file.update({"raw/run1/table": TABLE, "other": 2 * TABLE})
        file["raw/latest"] = h5py.SoftLink("run1")
        file["pilots"] = h5py.SoftLink("/raw/latest/table")
    np.testing.assert_array_equal(read_table(path, "pilots"), TABLE)
    np.testing.assert_array_equal(read_table(f"{path}:raw/latest/table"), TABLE)


def test_links_to_one_dataset_are_not_ambiguous(tmp_path):
    with h5py.File(tmp_path / "links.h5", "w") as file:
        file["run1/S"] = TABLE
        file.update(pilots=h5py.SoftLink("run1/S"), hard=file["run1"])
    for role in ("pilots", "table"):
        np.testing.assert_array_equal(read_table(tmp_path / "links.h5", role), TABLE)


def test_circular_dangling_and_external_links_are_skipped(tmp_path):
    with h5py.File(tmp_path / "other.h5", "w") as file:
        file["group/table"] = TABLE
    with h5py.File(tmp_path / "links.h5", "w") as file:
        file["group/table"] = TABLE
        file["group/hard_cycle"] = file["group"]
        file["group/soft_cycle"] = h5py.SoftLink("/")
        file.update(a=h5py.SoftLink("b"), b=h5py.SoftLink("a"), dangling=h5py.SoftLink("missing"))
        file["external"] = h5py.ExternalLink("other.h5", "group")
        file["indirect"] = h5py.SoftLink("external/table")
    assert list_names(tmp_path / "links.h5") == {"group/table"}


def test_external_storage_is_an_error_only_if_selected(tmp_path):
    path = tmp_path / "external.h5"
    TABLE.tofile(tmp_path / "raw")
    with h5py.File(path, "w") as file:
        file["pilots"] = TABLE
        file.create_dataset("gain", TABLE.shape, TABLE.dtype, external=tmp_path / "raw")
    np.testing.assert_array_equal(read_table(path, "pilots"), TABLE)
    with pytest.raises(InputError, match="stores /gain in other files"):
        read_table(path, "gain")


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["exclusive", "swmr"])
def test_file_open_in_a_recorder_is_reported_as_locked(tmp_path, monkeypatch, mode):
    monkeypatch.delenv("HDF5_USE_FILE_LOCKING", raising=False)
    path = tmp_path / "recording.h5"
    command = [sys.executable, "-c", RECORDER_SCRIPT, path, mode]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as recorder:
        recorder.stdout.readline()
        with pytest.raises(InputError, match="is locked by a program"):
            read_table(path)
    np.testing.assert_array_equal(read_table(path), [[1]])
