from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cfdetect import InputError, Scenario
from cfdetect.offsets import OffsetRange
from cfdetect.scenario import PRESETS

SYMBOLS_PER_KM_AT_1_MHZ = 1e9 / 299_792_458


@pytest.mark.parametrize(
    ("fields", "window_length", "expected"),
    [
        ({"pilot_domain": "frequency", "num_paths": 3, "fractional_delays": True}, 40, None),
        ({"frequency_offset_cycles": 1}, 40, OffsetRange(frequency_offset_cycles=(-1, 1))),
        ({"timing_offset_cycles": 0.5}, 40, OffsetRange("frequency", (-0.5, -0.5), 1)),
        (
            {"timing_offset_cycles": 0.5, "frequency_offset_cycles": 2},
            40,
            OffsetRange("frequency", (-2.5, 1.5), 1),
        ),
        ({"delay_symbols": 4}, 44, OffsetRange("time", (0, 4), integer_delays=True)),
        (
            {"delay_symbols": (-1, 2), "cyclic_prefix": True},
            40,
            OffsetRange("time", (-1, 2), integer_delays=True),
        ),
        ({"delay_spread_symbols": 2}, 42, OffsetRange(delay_spread_symbols=2)),
        ({"delay_spread_symbols": 1, "num_paths": 3}, 41, OffsetRange(delay_spread_symbols=1)),
        (PRESETS["asynchronous"], 44, OffsetRange("time", (0, 4), 0, (-0.5, 0.5))),
        (PRESETS["wideband"], 60, OffsetRange("frequency", (0, 0), 2, integer_delays=True)),
    ],
)
def test_offset_range_and_window_length(fields, window_length, expected):
    scenario = Scenario(**fields)
    assert (scenario.window_length, scenario.offset_range) == (window_length, expected)


@pytest.mark.parametrize(
    ("fields", "distance_km"),
    [
        ({}, np.sqrt(2)),
        ({"wrap_around": True, "ap_height_m": 500}, np.sqrt(0.75)),
        ({"ap_positions_m": [[-3000, 0]], "user_positions_m": [[0, 4000]]}, 5),
    ],
)
def test_delay_spread_covers_longest_link(fields, distance_km):
    offset_range = Scenario().replace(bandwidth_mhz=1, **fields).offset_range
    assert offset_range.delay_spread_symbols == pytest.approx(distance_km * SYMBOLS_PER_KM_AT_1_MHZ)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"delay_symbols": 1.5}, "delay_symbols.*fractional_delays"),
        ({"delay_symbols": (3, 1)}, "delay_symbols.*3 exceeds 1"),
        ({"delay_symbols": (-1, 1)}, "delay_symbols.*cyclic_prefix"),
        ({"delay_symbols": 40, "cyclic_prefix": True}, "delay_symbols.*pilot_length=40"),
        ({"delay_symbols": 1, "timing_offset_cycles": 0.1}, "timing_offset_cycles.*delay_symbols"),
        ({"pilot_domain": "frequency", "frequency_offset_cycles": 1}, "frequency_offset.*domain"),
        ({"pilot_domain": "frequency", "cyclic_prefix": True}, "cyclic_prefix.*pilot_domain"),
        ({"bandwidth_mhz": 1000}, "bandwidth_mhz.*the limit is"),
        ({"bandwidth_mhz": 1, "measured_snr_db": [[0]]}, "bandwidth_mhz.*measured_snr_db"),
        ({"bandwidth_mhz": 400, "num_users": 20_000}, "window_length.*the limit is"),
        ({"path_powers": [1, 2]}, "num_paths is 1, but path_powers has 2"),
        ({"path_powers": [0, -3], "num_paths": 2}, "path_powers.*not dB"),
        ({"path_powers": [1], "path_decay_db": 3}, "path_powers.*path_decay_db"),
    ],
)
def test_conflicting_fields_are_named(fields, message):
    with pytest.raises(InputError, match=message):
        Scenario().replace(**fields)


NUMBERS = st.sampled_from([0, 1, 2.5, 3, -1])


@given(
    st.dictionaries(
        st.sampled_from(
            [
                *("delay_symbols", "fractional_delays", "cyclic_prefix", "bandwidth_mhz"),
                *("num_paths", "delay_spread_symbols", "path_decay_db", "path_powers"),
                *("frequency_offset_cycles", "timing_offset_cycles"),
            ]
        ),
        NUMBERS | st.lists(NUMBERS, max_size=3),
        max_size=3,
    ),
    st.sampled_from(list(PRESETS)),
)
def test_valid_scenario_round_trips_with_its_offset_range(fields, preset):
    scenario = Scenario.preset(preset)
    with suppress(InputError):
        scenario = scenario.replace(**fields)
    restored = Scenario.from_dict(scenario.to_dict())
    assert (restored, restored.offset_range) == (scenario, scenario.offset_range)


def test_preset_with_delays_is_inferred_only_from_delay_settings():
    fields = PRESETS["urban"] | {"frequency_offset_cycles": 0.5, "pilot_length": 60}
    assert Scenario(**fields).describe().startswith("urban, ")
    assert [Scenario(**PRESETS[name]).describe() for name in PRESETS] == list(PRESETS)
