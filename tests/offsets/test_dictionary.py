import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cfdetect import InputError, OffsetRange
from cfdetect.offsets import PathModel, PilotDictionary


def draw_pilots(length=32, user_count=20):
    return np.random.default_rng(0).normal(size=(length, 2 * user_count)).view(complex)


def test_path_model_matches_closed_forms():
    pilot, t = draw_pilots(8)[:, 0], np.arange(11)
    expected = np.sinc(t[:, None] - t[:8] - 1.3) @ pilot * np.exp(2j * np.pi * 0.4 * t / 8)
    np.testing.assert_allclose(PathModel("time", 8, 11).apply_offsets(pilot, 1.3, 0.4), expected)
    np.testing.assert_allclose(PathModel("time", 8, 8).apply_offsets(pilot, 3), np.roll(pilot, 3))
    expected = pilot * np.exp(-2j * np.pi * 0.7 * t[:8] / 8)
    np.testing.assert_allclose(PathModel("frequency", 8, 8).apply_offsets(pilot, 0.7), expected)


def test_integer_delay_columns_are_delayed_pilots():
    pilots = draw_pilots()
    dictionary = PilotDictionary(pilots, OffsetRange("time", (0, 2), integer_delays=True), 34)
    for delay in range(3):
        expected = np.pad(pilots, ((delay, 2 - delay), (0, 0)))
        np.testing.assert_allclose(dictionary.columns[:, delay], expected, atol=1e-6)
    np.testing.assert_allclose(dictionary.hypotheses.coefficients[..., 0], np.eye(3), atol=1e-6)


@given(
    layout=st.sampled_from([("time", 0), ("time", 8), ("frequency", 0)]),
    low=st.sampled_from([0, 0.3, 1]),
    width=st.sampled_from([0, 0.2, 1, 4]),
    spread=st.sampled_from([0, 0.5, 2]),
    cycles=st.sampled_from([0, 0.05, 1]),
    position=st.floats(0, 1),
)
def test_hypothesis_components_span_its_paths(layout, low, width, spread, cycles, position):
    domain, extra_samples = layout
    cycles *= domain == "time"
    offset_range = OffsetRange(domain, (low, low + width), spread, (-cycles, cycles))
    dictionary = PilotDictionary(draw_pilots(), offset_range, 32 + extra_samples)
    delays, offsets, coefficients, _ = dictionary.hypotheses
    index = round(position * (len(delays) - 1))
    paths = dictionary.path_model.apply_offsets(
        dictionary.pilots.T, delays[index] + spread / 3, offsets[index]
    )
    basis = np.linalg.qr(dictionary.columns.transpose(2, 0, 1) @ coefficients[index]).Q
    captured = np.linalg.norm(paths.conj()[:, None] @ basis) / np.linalg.norm(paths)
    assert captured**2 > 0.98


@pytest.mark.parametrize(
    ("fields", "window_length", "message"),
    [
        ({"delay_symbols": (4, 0)}, 32, "4 exceeds 0"),
        ({"delay_symbols": 4}, 32, "must be a pair"),
        ({"delay_spread_symbols": np.nan}, 32, "delay_spread_symbols must be"),
        ({"pilot_domain": "ofdm"}, 32, "unknown pilot_domain"),
        ({"pilot_domain": "frequency", "frequency_offset_cycles": (0, 1)}, 32, "only a phase"),
        ({"pilot_domain": "frequency"}, 36, "y has 36 symbols and the pilots have 32"),
        ({"delay_symbols": (0, 1.5), "integer_delays": True}, 32, "integer widths"),
        ({"delay_symbols": (0, 40)}, 32, "wider than the pilot length of 32"),
        ({"delay_symbols": (0, 40)}, 36, "outside the window of 36"),
        ({"delay_symbols": (0, 30), "frequency_offset_cycles": (-5, 5)}, 32, "limit is 96"),
    ],
)
def test_invalid_range_raises_input_error(fields, window_length, message):
    with pytest.raises(InputError, match=message):
        PilotDictionary(draw_pilots(), OffsetRange(**fields), window_length)


def test_offset_range_round_trips_through_dict():
    offset_range = OffsetRange("time", (1, 3), 2, (-0.5, 0.25), integer_delays=True)
    assert OffsetRange.from_dict(offset_range.to_dict()) == offset_range
