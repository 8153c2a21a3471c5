"""Simulated recordings, and `cfdetect detect` on recordings and on several files."""

import csv

import numpy as np
import pytest
import sigmf

from cfdetect import Slots
from cfdetect.cli.main import main
from cfdetect.files import open_slots, save_slots
from cfdetect.files.multiple_files import SlotFileGroup
from cfdetect.recordings import Ofdm, SingleCarrier, open_recordings
from cfdetect.recordings.simulation import list_recording_paths, write_recordings
from tests.recordings.streams import build_testbed


@pytest.fixture(scope="module")
def slots():
    testbed = build_testbed(slot_count=100, radio_count=2, antenna_count=2, activity=0.05)
    return Slots(testbed.y, testbed.pilots, testbed.active, noise_power=1.0)


@pytest.mark.parametrize("waveform", [SingleCarrier(), SingleCarrier(3, 0.25), Ofdm(32, 8)])
def test_simulated_recordings_hold_slots(tmp_path, slots, waveform):
    paths = list_recording_paths(tmp_path / "rx.sigmf-meta", 2)
    radios = write_recordings(paths, slots, 90, waveform, has_payload=True)
    with open_recordings(
        paths,
        slots.pilots,
        90,
        waveform=waveform,
        start_sample=[radio.start_sample for radio in radios],
        radio_offset_hz=[radio.frequency_offset * 1e6 for radio in radios],
        clock_drift_ppm=[radio.clock_drift * 1e6 for radio in radios],
    ) as recorded:
        actual = recorded[:].y / np.array([radio.gain for radio in radios])[:, None, None]
    assert np.linalg.norm(actual - slots.y) < 0.05 * np.linalg.norm(slots.y)


def test_detect_writes_sample_indices_and_annotations(tmp_path, monkeypatch, slots):
    monkeypatch.chdir(tmp_path)
    paths = list_recording_paths(tmp_path / "rx.sigmf-meta", 2)
    radios = write_recordings(paths, slots, 90, SingleCarrier())
    np.save("pilots.npy", slots.pilots.T)
    options = (
        "--pilots pilots.npy --slot-period-samples 90 --detector correlation --false-alarm 0.01 "
        "--out active.csv --annotations active.sigmf-meta --diagnostics figure.svg"
    )
    assert main(["detect", *map(str, paths), *options.split()]) == 0
    rows = list(csv.DictReader((tmp_path / "active.csv").read_text("utf-8-sig").splitlines()))
    slot, user, sample_index = (
        np.array([int(row[name]) for row in rows])
        for name in ("slot_from_0", "user_from_0", "sample_index")
    )
    assert slots.active[slot, user].mean() > 0.7
    np.testing.assert_allclose(sample_index, radios[0].start_sample + 90 * slot, atol=1)
    annotations = sigmf.fromfile("active.sigmf-meta").get_annotations()
    assert [each["core:sample_start"] for each in annotations] == sample_index.tolist()
    assert (tmp_path / "figure.svg").stat().st_size


def test_files_of_slots_are_concatenated_as_aps(tmp_path, slots):
    for ap in range(2):
        save_slots(
            tmp_path / f"{ap}.npz", Slots(slots.y[:, [ap]], slots.pilots, noise_power=ap + 1)
        )
    with open_slots(tmp_path / "0.npz") as first, open_slots(tmp_path / "1.npz") as second:
        actual = SlotFileGroup([first, second], ["0.npz", "1.npz"])[:]
    np.testing.assert_array_equal(actual.y, slots.y)
    assert actual.noise_power[0].tolist() == [1, 2]
