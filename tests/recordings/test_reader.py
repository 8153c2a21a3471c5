"""Reading recordings in each format."""

import tarfile
from contextlib import ExitStack

import numpy as np
import pytest
import scipy.io
import sigmf

from cfdetect import InputError
from cfdetect.recordings import Recording
from cfdetect.recordings.levels import measure_levels
from cfdetect.recordings.reader import open_streams

PARTS = np.random.default_rng(0).integers(-100, 100, (500, 2, 2))
SAMPLES = (PARTS[..., 0] + 1j * PARTS[..., 1]) / 128
ENCODINGS = {
    "cf32_le": (PARTS / 128).astype("<f4"),
    "cf64_be": (PARTS / 128).astype(">f8"),
    "ci32_le": (PARTS * 2**24).astype("<i4"),
    "ci16_be": (PARTS * 256).astype(">i2"),
    "ci8": PARTS.astype("i1"),
    "cu8": (PARTS + 128).astype("u1"),
}


def write_sigmf(path, datatype="cf32_le", rate=1e6):
    data_path = path.with_suffix(".sigmf-data")
    ENCODINGS[datatype].tofile(data_path)
    info = {"core:datatype": datatype, "core:num_channels": 2, "core:sample_rate": rate}
    file = sigmf.SigMFFile(global_info=info, data_file=data_path)
    file.add_capture(0)
    file.tofile(path)
    return path


def read_samples(paths, **options):
    with ExitStack() as stack:
        recordings = open_streams(paths, stack, **options)
        return [each.read_segments(np.array([0]), each.sample_count)[0].T for each in recordings]


@pytest.mark.parametrize("datatype", ENCODINGS)
def test_sigmf_and_raw_formats(tmp_path, datatype):
    ENCODINGS[datatype].tofile(tmp_path / "rx.dat")
    paths = [write_sigmf(tmp_path / "rx.sigmf-meta", datatype), tmp_path / "rx.dat"]
    actual = read_samples(paths, sample_format=datatype, antennas=2)
    np.testing.assert_array_equal(actual, [SAMPLES, SAMPLES])


@pytest.mark.parametrize("suffix", [".sigmf", ".sigmf.gz", ".sigmf.zip"])
def test_archive(tmp_path, suffix):
    np.testing.assert_array_equal(read_samples([write_sigmf(tmp_path / f"rx{suffix}")]), [SAMPLES])


def test_archive_with_two_radios(tmp_path):
    for name, datatype in (("a", "ci8"), ("b", "cf64_be")):
        write_sigmf(tmp_path / f"{name}.sigmf-meta", datatype)
    with tarfile.open(tmp_path / "both.sigmf", "w") as archive:
        for path in tmp_path.glob("?.sigmf-*"):
            archive.add(path, f"both/{path.name}")
    np.testing.assert_array_equal(read_samples([tmp_path / "both.sigmf"]), [SAMPLES, SAMPLES])


def test_arrays_in_containers(tmp_path):
    np.save(tmp_path / "a.npy", SAMPLES.T)
    scipy.io.savemat(tmp_path / "b.mat", {"rx": SAMPLES, "fs": 1e6})
    actual = read_samples([tmp_path / "a.npy", tmp_path / "b.mat"])
    np.testing.assert_array_equal(actual, [SAMPLES, SAMPLES])


@pytest.mark.parametrize("size", [4000, 4003])
def test_truncated_data_is_rejected(tmp_path, size):
    path = write_sigmf(tmp_path / "rx.sigmf-meta")
    path.with_suffix(".sigmf-data").write_bytes(ENCODINGS["cf32_le"].tobytes()[:size])
    with pytest.raises(InputError, match="truncated"):
        read_samples([path])


def test_different_sample_rates_are_rejected(tmp_path):
    paths = [write_sigmf(tmp_path / f"{rate}.sigmf-meta", rate=rate) for rate in (1000, 2000)]
    with pytest.raises(InputError, match="sample rates differ"):
        read_samples(paths)


def test_levels_measure_dc_offset_and_clipping():
    parts = np.random.default_rng(0).standard_normal((50_000, 2))
    levels = measure_levels(Recording.from_array("rx", np.clip(parts, -2, 2).view(complex) + 0.5j))
    assert levels.dc_offset[0] == pytest.approx(0.5j, abs=0.02)
    assert levels.clipped_fraction == pytest.approx(1 - 0.9545**2, rel=0.1)
