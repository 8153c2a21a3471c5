import numpy as np
import pytest

from cfdetect import InputError
from cfdetect.detection.user_estimation import estimate_user_parameters
from cfdetect.offsets import OffsetRange, PathModel, build_dictionary


def estimate_channel(slots, offset_range=None, **powers):
    return estimate_user_parameters(
        slots, slots.active, offset_range, estimate_channels=True, **powers
    ).channel


def draw_site_gain(slot_count, user_count):
    gain = 10 ** np.random.default_rng(1).uniform(-2, 2, (3, user_count))
    return np.broadcast_to(gain, (slot_count, *gain.shape))


def compute_lmmse_error(pilots, gain):
    """Returns the posterior variances `[ap, user]` at a noise power of 1."""
    gram = pilots.conj().T @ pilots
    return np.array([np.linalg.inv(gram + np.diag(1 / row)).diagonal().real for row in gain])


@pytest.mark.parametrize("user_count", [10, 30])
def test_known_powers_give_closed_form_lmmse_error(draw_transmission, user_count):
    gain = draw_site_gain(150, user_count)
    slots, channel, _ = draw_transmission(gain)
    estimate = estimate_channel(slots.replace(gain=gain, noise_power=1.0))
    error = np.mean(np.abs(estimate - channel[..., 0]) ** 2, axis=(0, 3))
    ratio = error / compute_lmmse_error(slots.pilots, gain[0])
    assert ratio.mean() == pytest.approx(1, abs=0.04)
    np.testing.assert_allclose(ratio, 1, atol=0.25)
    np.testing.assert_allclose(estimate_channel(slots, gain=gain[0], noise_power=1), estimate, 1e-3)


def test_blind_error_is_between_lmmse_and_least_squares(draw_transmission):
    gain = draw_site_gain(30, 20)
    slots, channel, _ = draw_transmission(gain)
    error = np.mean(np.abs(estimate_channel(slots) - channel[..., 0]) ** 2)
    lmmse_error = compute_lmmse_error(slots.pilots, gain[0]).mean()
    least_squares_error = compute_lmmse_error(slots.pilots, np.full((1, 20), np.inf)).mean()
    assert lmmse_error < error < min(2 * lmmse_error, 0.8 * least_squares_error)


def test_unknown_gains_are_fitted_and_known_gains_are_kept(draw_transmission):
    slots, channel, _ = draw_transmission(np.full((4, 2, 3), 1e3))
    gain = np.array([np.nan, 1e3, 0])
    estimate = estimate_channel(slots, gain=gain, noise_power=[1, np.nan])
    assert np.abs(estimate[:, :, 2]).max() < 1e-3
    assert np.abs(estimate - channel[..., 0])[:, :, :2].mean() < 0.3 * np.sqrt(1e3)


def test_channel_follows_scales_and_is_zero_where_undetected(draw_transmission):
    gain = draw_site_gain(5, 6) * (np.random.default_rng(2).random((5, 1, 6)) < 0.6)
    slots = draw_transmission(gain * (np.arange(5) > 0)[:, None, None]).slots
    ap_scale, pilot_scale = np.array([1e-9, 1e6, 0])[:, None, None], np.geomspace(1e-4, 1e4, 6)
    expected = estimate_channel(slots)
    actual = estimate_channel(
        slots.replace(y=slots.y * ap_scale, pilots=slots.pilots * pilot_scale)
    )
    np.testing.assert_allclose(
        actual[:, :2] * pilot_scale[:, None] / ap_scale[:2], expected[:, :2], atol=1e-3
    )
    assert not actual[:, 2].any()
    np.testing.assert_array_equal(actual.any(axis=(1, 3)), slots.active)


@pytest.mark.parametrize("excess", [(0.0,), (0.0, 0.4, 1.0)])
def test_dictionary_coefficients_reconstruct_each_signal(draw_transmission, excess):
    rng, offset_range = (
        np.random.default_rng(1),
        OffsetRange("time", (0, 2), excess[-1], (-0.3, 0.3)),
    )
    offsets = rng.uniform(0, 2, (3, 4)), rng.uniform(-0.3, 0.3, (3, 4))
    slots, channel, waveforms = draw_transmission(
        np.full((3, 5, 4), 100.0), PathModel("time", 24, 27), *offsets, excess
    )
    columns = build_dictionary(slots.pilots, offset_range, 27).columns
    actual = np.einsum("tck,smknc->smktn", columns, estimate_channel(slots, offset_range))
    expected = np.einsum("skpt,smknp->smktn", waveforms, channel)
    assert np.linalg.norm(actual - expected) ** 2 < 0.01 * np.linalg.norm(expected) ** 2


def test_identical_pilots_without_noise_share_signal(draw_transmission):
    slots = draw_transmission(np.ones((1, 1, 2))).slots
    pilots = slots.pilots[:, [0, 0]]
    estimate = estimate_channel(slots.replace(y=pilots[None, None], pilots=pilots))
    np.testing.assert_allclose(estimate.sum(axis=2), 1, atol=1e-3)


def test_mismatched_gain_is_rejected(draw_transmission):
    with pytest.raises(InputError, match=r"gain of shape \(3, 2\)"):
        estimate_channel(draw_transmission(np.ones((1, 2, 3))).slots, gain=np.ones((3, 2)))
