"""The delays and frequency offsets that a scenario's fields imply, and their consistency."""

import math
from typing import TYPE_CHECKING

import numpy as np

from cfdetect.errors import InputError
from cfdetect.offsets import OffsetRange

if TYPE_CHECKING:
    from cfdetect.scenario.scenario import Scenario

SPEED_OF_LIGHT_M_PER_US = 299.792458
MAX_DELAY_SYMBOLS = 2048
# The size limit of one slot's delayed pilots [path, ap, user, symbol].
_MAX_WAVEFORM_VALUES = 2**28
_DELAY_FIELDS = ("delay_symbols", "delay_spread_symbols", "bandwidth_mhz")


def has_delays(scenario: Scenario) -> bool:
    """Returns whether any of the delay fields is set. `timing_offset_cycles` is not one of them."""
    return bool(_format_delay_fields(scenario))


def has_link_delays(scenario: Scenario) -> bool:
    """Returns whether a user's delay differs between APs."""
    has_random_link_delay = scenario.num_paths == 1 and scenario.delay_spread_symbols
    return bool(has_random_link_delay or scenario.bandwidth_mhz or scenario.timing_offset_cycles)


def compute_path_delays(scenario: Scenario) -> np.ndarray:
    """Returns each path's delay after the first, in symbols. Coinciding paths count as one."""
    path_count = scenario.num_paths if scenario.delay_spread_symbols else 1
    return np.linspace(0, scenario.delay_spread_symbols, path_count)


def compute_path_powers(scenario: Scenario) -> np.ndarray:
    """Returns the relative linear power of each of the `num_paths` paths."""
    if scenario.path_powers is not None:
        return np.array(scenario.path_powers)
    return 10 ** (-scenario.path_decay_db * np.arange(scenario.num_paths) / 10)


def compute_window_length(scenario: Scenario) -> int:
    """Returns the number of received samples per slot."""
    if _is_cyclic(scenario):
        return scenario.pilot_length
    max_delay = scenario.delay_symbols[1] + _compute_max_excess_delay(scenario)
    return scenario.pilot_length + math.ceil(max_delay)


def compute_offset_range(scenario: Scenario) -> OffsetRange | None:
    """Returns a range that covers every offset of the scenario, or None if it has no offsets."""
    low, high = scenario.delay_symbols
    spread = _compute_max_excess_delay(scenario)
    max_cycles = scenario.frequency_offset_cycles
    if link_cycles := scenario.timing_offset_cycles:
        # Across subcarriers, a ramp of c cycles is a delay of −c symbols, and ramps add.
        delays = (low - link_cycles - max_cycles, high - link_cycles + max_cycles)
        return OffsetRange("frequency", delays, spread + 2 * link_cycles)
    offset_range = OffsetRange(
        scenario.pilot_domain,
        (low, high),
        spread,
        (0 - max_cycles, max_cycles),
        integer_delays=has_delays(scenario)
        and (low == high or not scenario.fractional_delays)
        and not has_link_delays(scenario)
        and not (compute_path_delays(scenario) % 1).any(),
    )
    return None if offset_range.is_synchronous else offset_range


def check_delay_fields(scenario: Scenario) -> None:
    """Raises InputError if the fields for delay and multipath conflict or exceed a limit."""
    _check_domain(scenario)
    _check_paths(scenario)
    if not has_delays(scenario):
        return
    low, high = scenario.delay_symbols
    if not scenario.fractional_delays and (low % 1 or high % 1):
        raise InputError(
            f"delay_symbols=({low:g}, {high:g}) must be integers unless fractional_delays is true"
        )
    if scenario.bandwidth_mhz and scenario.measured_snr_db is not None:
        raise InputError("bandwidth_mhz needs distances, which measured_snr_db does not give")
    if low < 0 and not _is_cyclic(scenario):
        raise InputError(
            f"delay_symbols starts at {low:g}, before the window: a negative delay requires "
            "cyclic_prefix or pilot_domain=frequency"
        )
    _check_delay_limits(scenario)


def _check_domain(scenario: Scenario) -> None:
    if scenario.pilot_domain == "time":
        if scenario.timing_offset_cycles and has_delays(scenario):
            raise InputError(
                "timing_offset_cycles is a delay across subcarriers, and conflicts with "
                f"{_format_delay_fields(scenario)} at pilot_domain=time: set it to 0"
            )
    elif scenario.frequency_offset_cycles:
        raise InputError(
            f"frequency_offset_cycles={scenario.frequency_offset_cycles:g} requires "
            "pilot_domain=time: across subcarriers, a frequency offset is only a phase"
        )
    elif scenario.cyclic_prefix:
        raise InputError("cyclic_prefix has no effect with pilot_domain=frequency")


def _check_paths(scenario: Scenario) -> None:
    if scenario.path_powers is None:
        return
    if len(scenario.path_powers) != scenario.num_paths:
        raise InputError(
            f"num_paths is {scenario.num_paths}, but path_powers has {len(scenario.path_powers)}"
        )
    if scenario.path_decay_db:
        raise InputError(f"path_powers requires path_decay_db=0, not {scenario.path_decay_db:g}")


def _check_delay_limits(scenario: Scenario) -> None:
    low, high = scenario.delay_symbols
    max_delay = high + _compute_max_excess_delay(scenario)
    summary = (
        f"with {_format_delay_fields(scenario)}, delays range from {low:g} to {max_delay:.4g} "
        "symbols"
    )
    if _is_cyclic(scenario) and max_delay - low >= scenario.pilot_length:
        raise InputError(
            f"{summary}, but with cyclic_prefix or pilot_domain=frequency they must differ by "
            f"less than pilot_length={scenario.pilot_length}"
        )
    if max_delay > MAX_DELAY_SYMBOLS:
        raise InputError(f"{summary}, and the limit is {MAX_DELAY_SYMBOLS:,}")
    value_count = scenario.num_paths * scenario.num_users * compute_window_length(scenario)
    factors = "num_paths × num_users × window_length"
    if has_link_delays(scenario):
        value_count, factors = value_count * scenario.num_aps, f"num_aps × {factors}"
    if value_count > _MAX_WAVEFORM_VALUES:
        raise InputError(f"{factors} is {value_count:,}, and the limit is {_MAX_WAVEFORM_VALUES:,}")


def _is_cyclic(scenario: Scenario) -> bool:
    return scenario.cyclic_prefix or scenario.pilot_domain == "frequency"


def _format_delay_fields(scenario: Scenario) -> str:
    values = {name: getattr(scenario, name) for name in _DELAY_FIELDS}
    return ", ".join(f"{name}={value}" for name, value in values.items() if value and np.any(value))


def _compute_max_excess_delay(scenario: Scenario) -> float:
    """Returns a bound on a path's delay after its user's own delay, in symbols."""
    if scenario.bandwidth_mhz is None:
        return scenario.delay_spread_symbols
    square = ((0.0, 0.0), (scenario.area_side_m, scenario.area_side_m))
    aps: np.ndarray = np.array(scenario.ap_positions_m or square)
    users: np.ndarray = np.array(scenario.user_positions_m or square)
    extents_m = np.maximum(aps.max(0) - users.min(0), users.max(0) - aps.min(0))
    if scenario.wrap_around:
        extents_m = np.minimum(extents_m, scenario.area_side_m / 2)
    delay_us = math.hypot(*extents_m, scenario.ap_height_m) / SPEED_OF_LIGHT_M_PER_US
    return scenario.delay_spread_symbols + delay_us * scenario.bandwidth_mhz
