"""Random scenarios with offsets: the distribution that the offset search was trained on."""

from typing import Any

import numpy as np

from cfdetect.offsets import OffsetRange
from cfdetect.scenario import Scenario
from cfdetect.simulation.random_scenarios import sample_log_uniform, sample_training_scenario

_KIND_PROBABILITIES = {
    "delay": 0.22,
    "frequency offset": 0.22,
    "delay and frequency offset": 0.14,
    "delay spread": 0.28,
    "delay and delay spread": 0.14,
}
# Offsets turn one DFT or Zadoff-Chu pilot into another, which no detector can undo.
_PILOT_FAMILIES = ("gaussian", "qpsk", "random-phase")
_NEAR_FAR_PROBABILITY = 0.15
# The probability that the searched range is wider than the true one, as an estimated range is.
_MARGIN_PROBABILITY = 0.4
_MAX_MARGIN = 0.25


def sample_offset_scenario(rng: np.random.Generator) -> tuple[Scenario, OffsetRange]:
    """Samples a training scenario with delays, frequency offsets or multipath.

    Returns:
        The scenario, and a range that covers its offsets.
    """
    base = sample_training_scenario(rng)
    if rng.random() < _NEAR_FAR_PROBABILITY:
        # Without power control, the residue of a strong user's offset masks the weak users.
        base = Scenario(
            num_aps=round(sample_log_uniform(rng, 8, 24)),
            num_users=round(sample_log_uniform(rng, 120, 240)),
            pilot_length=round(sample_log_uniform(rng, 28, 44)),
            pilot_seed=base.pilot_seed,
        )
    fields: dict[str, Any] = {"frequency_offset_cycles": 0.0, "timing_offset_cycles": 0.0}
    fields |= _sample_offsets(rng, base.pilot_length)
    # Each further path coefficient loads the pilots like another user.
    unknown_count = 1 + fields.get("delay_spread_symbols", 0)
    fields["activity_prob"] = np.mean(base.activity_prob) / unknown_count ** rng.uniform(0, 1)
    if base.pilot_family not in _PILOT_FAMILIES:
        fields["pilot_family"] = str(rng.choice(_PILOT_FAMILIES))
    scenario = base.replace(**fields)
    assert scenario.offset_range is not None
    return scenario, _add_margin(rng, scenario.offset_range)


def _sample_offsets(rng: np.random.Generator, pilot_length: int) -> dict[str, Any]:
    """Returns the scenario fields of one kind of offset."""
    kind = str(rng.choice(list(_KIND_PROBABILITIES), p=list(_KIND_PROBABILITIES.values())))
    is_integer = rng.random() < 0.4
    fields: dict[str, Any] = {}
    if "frequency offset" in kind:
        maximum = 1.5 if kind == "frequency offset" else 0.6
        fields["frequency_offset_cycles"] = rng.uniform(0.05, maximum)
    elif rng.random() < 0.5:
        fields["pilot_domain"] = "frequency"
    if kind.startswith("delay") and kind != "delay spread":
        maximum = max(pilot_length / 2, 2) if rng.random() < 0.1 else min(6, pilot_length / 3)
        delay = sample_log_uniform(rng, 1, max(maximum, 1))
        if "frequency offset" in kind:
            delay = min(delay, 4)
        fields["delay_symbols"] = round(delay) if is_integer else delay
        fields["fractional_delays"] = not is_integer
    if "delay spread" in kind:
        if is_integer or rng.random() < 0.4:
            path_count = int(rng.choice([2, 3, 4], p=[0.5, 0.4, 0.1]))
            spacing = 1 if is_integer else rng.uniform(0.3, 1)
            fields["num_paths"], spread = path_count, spacing * (path_count - 1)
            fields["path_decay_db"] = rng.choice([0, rng.uniform(0, 6)])
        else:
            spread = rng.uniform(0.1, 1.5)
        fields["delay_spread_symbols"] = spread
    return fields


def _add_margin(rng: np.random.Generator, offset_range: OffsetRange) -> OffsetRange:
    """Sometimes widens the continuous intervals of `offset_range`."""
    if offset_range.integer_delays or rng.random() >= _MARGIN_PROBABILITY:
        return offset_range

    def widen(interval: tuple[float, float]) -> tuple[float, float]:
        margin = rng.uniform(0, _MAX_MARGIN) * (interval[1] > interval[0])
        return interval[0] - margin, interval[1] + margin

    return OffsetRange(
        offset_range.pilot_domain,
        widen(offset_range.delay_symbols),
        offset_range.delay_spread_symbols * rng.uniform(1, 1 + _MAX_MARGIN),
        widen(offset_range.frequency_offset_cycles),
    )
