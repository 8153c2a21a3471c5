"""Blind synchronization against recordings with known impairments."""

import dataclasses

import numpy as np
import pytest

from cfdetect import InputError
from cfdetect.recordings import Ofdm, Recording, SingleCarrier, open_recordings
from tests.recordings.streams import build_testbed, draw_gaussian


@pytest.fixture(scope="module")
def testbed():
    return build_testbed(slot_count=300, radio_count=2)


def synchronize(testbed, period=70, streams=None, **options):
    with open_recordings(streams or testbed.streams, testbed.pilots, period, **options) as slots:
        return slots


@pytest.mark.parametrize(
    "options",
    [
        {"has_data": True, "antenna_count": 2},
        {"activity": 0.005, "slot_count": 400},
        {"max_delay": 3, "max_cycles": 0.3},
        {"waveform": SingleCarrier(2), "period": 140, "has_data": True},
        {"waveform": Ofdm(32, 8), "has_data": True},
    ],
    ids=["payload", "sparse", "user_offsets", "oversampled", "ofdm"],
)
def test_estimates_match_true_impairments(options):
    testbed, period = build_testbed(**options), options.get("period", 70)
    slots = synchronize(testbed, period, waveform=options.get("waveform"))
    assert slots[:].y.shape == testbed.y.shape
    indices = np.array([0, len(slots)])
    for ap, radio in enumerate(slots.radios):
        expected = testbed.starts[ap] + indices * period * (1 + testbed.drifts[ap])
        np.testing.assert_allclose(radio.compute_starts(indices), expected, atol=0.1 * period / 70)
        assert radio.frequency_offset == pytest.approx(testbed.frequencies[ap], abs=2e-3)


def test_cut_slots_match_transmitted_slots(testbed):
    actual, expected = synchronize(testbed)[:].y, testbed.y
    inner_products = np.abs(np.sum(actual * expected.conj(), axis=2))
    correlation = inner_products / np.linalg.norm(actual, axis=2) / np.linalg.norm(expected, axis=2)
    assert np.median(correlation) > 0.998


@pytest.mark.parametrize("period", [35, 69, 70.1, 105, 140])
def test_wrong_period_is_rejected(testbed, period):
    with pytest.raises(InputError, match="slot period"):
        synchronize(testbed, period)


def test_dropped_samples_are_rejected(testbed):
    with pytest.raises(InputError, match="dropped samples"):
        synchronize(testbed, streams=[np.delete(testbed.streams[0], range(14000, 14030), axis=0)])


def test_radios_without_signal_are_excluded(testbed):
    noise = draw_gaussian(np.random.default_rng(0), 21000, 1)
    slots = synchronize(testbed, streams=[0 * noise, noise, *testbed.streams])
    assert slots[:1].ap_outage_mask.tolist() == [[True, True, False, False]]
    assert slots.describe().count("excluded") == 2
    assert slots.compute_sample_indices([0]) == np.rint(testbed.starts[0])


def test_noise_requires_stated_start(testbed):
    streams = [draw_gaussian(np.random.default_rng(0), 7000)]
    with pytest.raises(InputError, match="no slots were found"):
        synchronize(testbed, streams=streams)
    assert len(synchronize(testbed, streams=streams, start_sample=0)) == 100


def test_timestamps_align_late_radio(testbed):
    recordings = [
        dataclasses.replace(
            Recording.from_array(f"rx{skipped}", stream[skipped:]),
            sample_rate_hz=1e6,
            start_time=np.datetime64("2026-01-01") + np.timedelta64(skipped, "us"),
        )
        for stream, skipped in zip(testbed.streams, (0, 700), strict=True)
    ]
    starts = [radio.start_sample for radio in synchronize(testbed, streams=recordings).radios]
    np.testing.assert_allclose(starts, testbed.starts + np.array([700, 0]), atol=0.1)


def test_dft_pilots_require_stated_offsets(testbed):
    with pytest.raises(InputError, match="cannot be synchronized blindly"):
        synchronize(dataclasses.replace(testbed, pilots=np.fft.fft(np.eye(24))))


def test_cyclic_delay_of_periodic_waveform_is_removed(testbed):
    waveform, spectrum = Ofdm(32), np.zeros(32, complex)
    spectrum[waveform.get_subcarriers(24)] = testbed.pilots[:, 5]
    stream = np.tile(np.roll(np.fft.ifft(spectrum), 11), 80)
    stream += 0.02 * draw_gaussian(np.random.default_rng(0), len(stream))
    slots = synchronize(testbed, 32, [stream], waveform=waveform, start_sample=0)
    assert slots.radios[0].start_sample == 0
    assert slots.radios[0].cyclic_delay_samples == pytest.approx(11, abs=0.1)
