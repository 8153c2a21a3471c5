"""The named scenarios, and the typical value of each impairment."""

from collections.abc import Mapping
from typing import Any

SYNCHRONOUS_PRESETS: dict[str, dict[str, Any]] = {
    "paper": {},
    "short": {"pilot_length": 16},
    "crowded": {"num_users": 600, "num_antennas": 2},
    "urban": {
        "num_users": 400,
        "num_antennas": 2,
        "area_side_m": 2000.0,
        "wrap_around": True,
        "path_loss": "urban",
        "shadowing_db": 4.0,
        "target_snr_db": 6.0,
        "outage": "silent",
    },
}

# A scenario resembles one of these presets only if it shares one of these settings.
_DELAY_SETTINGS: dict[str, dict[str, Any]] = {
    "asynchronous": {"delay_symbols": (0.0, 4.0), "fractional_delays": True},
    "wideband": {
        "pilot_domain": "frequency",
        "num_paths": 3,
        "delay_spread_symbols": 2.0,
        "path_decay_db": 3.0,
    },
}

PRESETS: dict[str, dict[str, Any]] = {
    **SYNCHRONOUS_PRESETS,
    "asynchronous": {
        **SYNCHRONOUS_PRESETS["urban"],
        **_DELAY_SETTINGS["asynchronous"],
        "frequency_offset_cycles": 0.5,
    },
    # Five resource blocks of 12 subcarriers: about two path coefficients per pilot symbol.
    "wideband": {**SYNCHRONOUS_PRESETS["urban"], **_DELAY_SETTINGS["wideband"], "pilot_length": 60},
}

TYPICAL_FAULTS: dict[str, Any] = {
    "rician_k_db": 5.0,
    "antenna_correlation": 0.7,
    "receiver_gain_db": 10.0,
    "noise_figure_db": 5.0,
    "dead_ap_prob": 0.05,
    "fronthaul_bits": 6,
    "frequency_offset_cycles": 0.05,
    "timing_offset_cycles": 0.05,
    "impulse_prob": 0.01,
    "gain_error_db": 3.0,
    "noise_error_db": 1.0,
}


def infer_preset(fields: Mapping[str, object]) -> str:
    """Returns the preset with the most settings that match `fields`, if over half of them do."""

    def count_matches(settings: Mapping[str, object]) -> int:
        return sum(fields[field] == value for field, value in settings.items())

    match_counts = {
        name: count_matches(settings)
        for name, settings in PRESETS.items()
        if name in SYNCHRONOUS_PRESETS or count_matches(_DELAY_SETTINGS[name])
    }
    candidates = [name for name, count in match_counts.items() if 2 * count > len(PRESETS[name])]
    return max(candidates, key=match_counts.__getitem__, default="paper")
