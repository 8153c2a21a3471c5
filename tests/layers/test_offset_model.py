"""The received signal of a single noiseless user, against the NumPy path model."""

import numpy as np
import pytest

from cfdetect import InputError, Scenario, Simulator, layers, load_detector
from cfdetect.models import build_cnn
from cfdetect.offsets import PathModel
from cfdetect.slots import convert_to_complex

SINGLE_USER = Scenario(
    num_aps=3,
    num_antennas=2,
    num_users=5,
    pilot_length=12,
    activity="fixed-count",
    activity_prob=0.2,
    target_snr_db=110,
    outage="full-power",
    path_loss=(0, 0),
    shadowing_db=0,
)
ASYNCHRONOUS = {"delay_symbols": (1, 3), "fractional_delays": True, "frequency_offset_cycles": 0.5}
MULTIPATH = {"num_paths": 3, "delay_spread_symbols": 2, "path_decay_db": 3}


def draw_slots(scenario, slot_count=20):
    """Returns `y` at unit gain, the active user's pilot, its offsets, and all outputs."""
    outputs = {
        name: tensor.numpy()
        for name, tensor in layers.Network(scenario, slot_count, with_offsets=True)([1, 2]).items()
    }
    indices = np.arange(slot_count), outputs["active"].argmax(axis=1)
    gain = outputs["gain"].swapaxes(1, 2)[indices]
    y = convert_to_complex(outputs["symbols"]) / np.sqrt(gain)[..., None, None]
    delays, cycles = (
        outputs.get(name, np.zeros(outputs["active"].shape))[indices]
        for name in ("delay_symbols", "frequency_offset_cycles")
    )
    return y, scenario.build_pilot_matrix().T[indices[1]], delays, cycles, outputs


def fit_paths(scenario, y, pilots, path_delays, cycles):
    """Returns coefficients `[slot, ap, path, antenna]` for delays `[slot, ap or 1, path]`."""
    model = PathModel(scenario.offset_range.pilot_domain, 12, scenario.window_length)
    columns = model.apply_offsets(pilots[:, None, None], path_delays, cycles[:, None, None]).mT
    coefficients = np.linalg.pinv(columns) @ y
    np.testing.assert_allclose(columns @ coefficients, y, atol=2e-3)
    return coefficients


@pytest.mark.parametrize(
    "fields",
    [
        {"delay_symbols": 4},
        {"frequency_offset_cycles": 0.5},
        ASYNCHRONOUS,
        ASYNCHRONOUS | {"cyclic_prefix": True, "fixed_site": True},
        {"delay_symbols": (-2, 1), "pilot_domain": "frequency"},
    ],
    ids=str,
)
def test_offsets_preserve_synchronous_channel(fields):
    scenario = SINGLE_USER.replace(**fields)
    y, pilots, delays, cycles, _ = draw_slots(scenario)
    coefficients = fit_paths(scenario, y, pilots, delays[:, None, None], cycles)
    synchronous_y = draw_slots(SINGLE_USER.replace(fixed_site=scenario.fixed_site))[0]
    np.testing.assert_allclose(pilots[:, None, :, None] * coefficients, synchronous_y, atol=2e-3)


@pytest.mark.parametrize("fields", [ASYNCHRONOUS, {"pilot_domain": "frequency"}], ids=str)
def test_path_powers_follow_profile(fields):
    scenario = SINGLE_USER.replace(antenna_correlation=0.5, **MULTIPATH, **fields)
    y, pilots, delays, cycles, _ = draw_slots(scenario, 1000)
    coefficients = fit_paths(scenario, y, pilots, delays[:, None, None] + [0, 1, 2], cycles)
    expected = 10 ** (-0.3 * np.arange(3))
    actual = np.mean(np.abs(coefficients) ** 2, axis=(0, 1, 3))
    np.testing.assert_allclose(actual, expected / expected.sum(), rtol=0.06)


@pytest.mark.parametrize("fixed_site", [False, True])
def test_propagation_delay_follows_geometry(fixed_site):
    scenario = SINGLE_USER.replace(
        ap_positions_m=[[300, 400], [0, 900], [-200, 0]],
        user_positions_m=np.zeros((5, 2)),
        bandwidth_mhz=1,
        fixed_site=fixed_site,
        rician_k_db=3,
        **ASYNCHRONOUS | MULTIPATH,
    )
    y, pilots, delays, cycles, _ = draw_slots(scenario)
    link_delays = (np.array([500, 900, 200]) - 200) / 299.792458
    fit_paths(scenario, y, pilots, delays[:, None, None] + link_delays[:, None] + [0, 1, 2], cycles)
    assert delays.min() >= 1 + 200 / 299.792458


@pytest.mark.parametrize(
    "fields",
    [
        {"timing_offset_cycles": 0.3},
        {"timing_offset_cycles": 0.3, "frequency_offset_cycles": 0.4},
        {"pilot_domain": "frequency", "delay_spread_symbols": 1.5},
        {"pilot_domain": "frequency", "delay_symbols": 2, "timing_offset_cycles": 0.3},
    ],
    ids=str,
)
def test_link_delays_fill_offset_range(fields):
    scenario = SINGLE_USER.replace(**fields)
    y, pilots, delays, _, outputs = draw_slots(scenario, 500)
    ramps = y / pilots[:, None, :, None]
    phase_steps = np.angle(np.sum(ramps[:, :, 1:] * ramps[:, :, :-1].conj(), axis=(2, 3)))
    link_delays = -12 * phase_steps / (2 * np.pi)
    np.testing.assert_allclose(link_delays.min(axis=1), delays, atol=0.01)
    offset_range = scenario.offset_range
    expected_limits = offset_range.delay_symbols[0], offset_range.max_delay_symbols
    assert (link_delays.min(), link_delays.max()) == pytest.approx(expected_limits, abs=0.06)
    assert "frequency_offset_cycles" not in outputs


def test_true_offsets_do_not_reveal_activity():
    outputs = draw_slots(SINGLE_USER.replace(bandwidth_mhz=1, **ASYNCHRONOUS), 2000)[-1]
    for name in ("delay_symbols", "frequency_offset_cycles"):
        active, inactive = (outputs[name][outputs["active"] == label] for label in (True, False))
        assert (active.mean(), active.std()) == pytest.approx(
            (inactive.mean(), inactive.std()), abs=0.06
        )


@pytest.mark.slow
def test_simulator_streams_longer_window():
    fields = ASYNCHRONOUS | MULTIPATH | {"bandwidth_mhz": 0.1, "activity_prob": 1}
    simulator = Simulator(SINGLE_USER.replace(**fields))
    slots = simulator.draw(3)
    assert (slots.pilot_length, slots.window_length) == (12, 18)
    assert slots.delay_symbols.shape == slots.frequency_offset_cycles.shape == (3, 5)
    symbols, _ = next(iter(simulator.dataset(3)))
    np.testing.assert_array_equal(convert_to_complex(symbols), slots.y)


def test_cnn_rejects_longer_window():
    with pytest.raises(InputError, match=r"pilot_length=12 .* window_length=14"):
        build_cnn(SINGLE_USER.replace(delay_symbols=2))


def test_synchronous_detector_rejects_longer_window():
    with pytest.raises(InputError, match="14 symbols"):
        load_detector("correlation").score(np.ones((1, 2, 14, 1), complex), np.ones((12, 3)))
