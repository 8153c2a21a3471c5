"""Tests `gain` and `noise_power` against the received power.

Each test takes the median of ratios in dB. It fails only if the median exceeds a tolerance by
several standard errors, so unbiased estimation errors of any size pass and a wrong unit does not.
"""

from collections.abc import Collection, Iterator

import numpy as np

from cfdetect.detection.search_columns import build_search_columns
from cfdetect.detection.signal_checks.pilot_match import MATCH_SCORE, compute_pilot_match_score
from cfdetect.detectors.neural.sparse_fit import (
    MIN_FLOOR_SAMPLE_COUNT,
    SparseFit,
    fit_slot,
    select_slot_indices,
)
from cfdetect.detectors.scaling import normalize_pilots
from cfdetect.errors import Arguments, InputError, join_alternatives
from cfdetect.offsets import OffsetRange
from cfdetect.slots import Slots

_MAX_SLOT_COUNT = 24
_TOLERANCE_DB = 6.0
# Distortion and interference add to the noise, so a stated noise power may be this much too low.
_NOISE_FLOOR_TOLERANCE_DB = 13.0
_STANDARD_ERROR_COUNT = 4.0
# Lower bounds on the standard deviation of one ratio, for samples too small to estimate it.
_MIN_GAIN_DEVIATION_DB, _MIN_NOISE_DEVIATION_DB = 6.0, 3.0
_USERS_PER_SLOT = 3
_MIN_IMPROVEMENT_DB = 0.5
_MIN_LINK_SINR = 10.0
# Users whose pilots have a larger squared correlation may be confused with each other.
_MAX_PILOT_COHERENCE = 0.5
_MIN_NOISE_RATIO_COUNT = 32
_MAX_DEVIATION_RATIO = 0.7
# A signal whose fitted floor is within this of its total power is mostly noise.
_NOISE_DOMINATED_MARGIN_DB = 3.0


def check_side_information(
    slots: Slots,
    names: Collection[str] = ("gain", "noise_power"),
    offset_range: OffsetRange | None = None,
) -> None:
    """Tests whichever of `gain` and `noise_power` the slots have against their received power.

    Args:
        slots: Any number of slots without a DC offset. At most 24 of them are examined.
        names: The side information to test, such as a detector's `needs`.
        offset_range: The users' offsets. Without it, gains are not tested in a longer window.

    Raises:
        InputError: The received power contradicts one of them. The message names the likely unit.
    """
    if all(name not in names or getattr(slots, name) is None for name in ("gain", "noise_power")):
        return
    slots = slots[slots.in_service_mask]
    columns = build_search_columns(slots.pilots, offset_range, slots.window_length)
    slots = slots[select_slot_indices(Slots(slots.y, columns), _MAX_SLOT_COUNT)]
    if not len(slots):
        return
    columns = normalize_pilots(columns)[0]
    fits = [fit_slot(y, columns) for y in slots.y]
    if "noise_power" in names and slots.noise_power is not None:
        _check_noise_power(slots, slots.noise_power, fits)
    has_unknown_delays = offset_range is None and slots.window_length > slots.pilot_length
    if "gain" in names and slots.gain is not None and not has_unknown_delays:
        try:
            _check_gain(slots, slots.gain, fits)
            _check_gain_exponent(slots, slots.gain, fits)
            if "noise_power" in names and slots.noise_power is not None:
                _check_total_power(slots, slots.gain, slots.noise_power, fits)
        except InputError:
            if not _has_interference(Slots(slots.y, columns)):
                raise


def _check_noise_power(slots: Slots, noise_power: np.ndarray, fits: list[SparseFit]) -> None:
    is_valid = ~slots.ap_outage_mask & (noise_power > 0)
    if not is_valid.any():
        return
    stated = noise_power[is_valid].astype(float)
    total, floor = (power[is_valid] for power in _measure_power(slots, fits))
    total_ratio_db, floor_ratio_db = _to_db(total / stated), _to_db(floor / stated)
    is_too_high = _exceeds_tolerance(-total_ratio_db, _TOLERANCE_DB, _MIN_NOISE_DEVIATION_DB) or (
        slots.y[0].size >= MIN_FLOOR_SAMPLE_COUNT
        and _exceeds_tolerance(-floor_ratio_db, _NOISE_FLOOR_TOLERANCE_DB, _MIN_NOISE_DEVIATION_DB)
    )
    # Distortion and unresolved users scale with the total power, and thermal noise does not.
    deviation_db = _estimate_deviation(floor_ratio_db)
    is_too_low = (
        len(stated) >= _MIN_NOISE_RATIO_COUNT
        and deviation_db < _MAX_DEVIATION_RATIO * _estimate_deviation(total_ratio_db)
        and _exceeds_tolerance(floor_ratio_db, _NOISE_FLOOR_TOLERANCE_DB, _MIN_NOISE_DEVIATION_DB)
    )
    if is_too_high or is_too_low:
        raise _build_unit_error("noise_power", stated, floor, {})


def _check_total_power(
    slots: Slots, gain: np.ndarray, noise_power: np.ndarray, fits: list[SparseFit]
) -> None:
    """Raises if a noise-like signal is stronger than the noise and all users together."""
    is_valid = ~slots.ap_outage_mask & (noise_power > 0)
    if not is_valid.any():
        return
    total, floor = (power[is_valid] for power in _measure_power(slots, fits))
    max_power = noise_power + gain @ (normalize_pilots(slots.pilots)[1] / slots.pilot_length)
    excess_db = _to_db(total / max_power[is_valid])
    if np.median(_to_db(floor / total)) > -_NOISE_DOMINATED_MARGIN_DB and _exceeds_tolerance(
        excess_db, _NOISE_FLOOR_TOLERANCE_DB, _MIN_NOISE_DEVIATION_DB
    ):
        raise _build_unit_error("noise_power", noise_power[is_valid].astype(float), floor, {})


def _measure_power(slots: Slots, fits: list[SparseFit]) -> tuple[np.ndarray, np.ndarray]:
    """The total power and the noise floor, both `[slot, ap]`, per sample."""
    power = np.square(np.abs(slots.y), dtype=float)
    # The median of exponential samples is ln 2 of their mean, and it ignores impulses.
    max_floor = np.median(power, axis=(2, 3)) / np.log(2)
    floor = np.array([fit.estimate_noise_floor() for fit in fits])
    return power.mean(axis=(2, 3)), np.where(max_floor > 0, np.minimum(floor, max_floor), floor)


def _has_interference(slots: Slots) -> bool:
    """Whether the pilots do not explain the signal, so that the gains do not describe it."""
    match_score = compute_pilot_match_score(slots)
    return match_score is not None and match_score < MATCH_SCORE


def _check_gain(slots: Slots, gain: np.ndarray, fits: list[SparseFit]) -> None:
    links = _measure_links(slots, gain, fits)
    if not len(links):
        return
    measured, stated, minimum, maximum = links.T
    if not (
        _exceeds_tolerance(
            _to_db(measured) - _to_db(maximum), _TOLERANCE_DB, _MIN_GAIN_DEVIATION_DB
        )
        or _exceeds_tolerance(_to_db(minimum / measured), _TOLERANCE_DB, _MIN_GAIN_DEVIATION_DB)
    ):
        return
    pilot_power = float(np.median(normalize_pilots(slots.pilots)[1])) / slots.pilot_length
    pilot_cause = (
        f"stated for another pilot scale (`pilots` has power {pilot_power:.3g} per symbol, "
        "and the received power is gain times that)"
    )
    conversions = {
        f"{pilot_cause}: {action}": stated * factor
        for action, factor in (
            (f"divide it by {pilot_power:.3g}", 1 / pilot_power),
            (f"divide it by the pilot length, {slots.pilot_length}", 1 / slots.pilot_length),
            (f"multiply it by the pilot length, {slots.pilot_length}", slots.pilot_length),
        )
    }
    if slots.noise_power is not None:
        snr_cause = "an SNR: multiply it by noise_power"
        conversions[snr_cause] = stated * float(np.median(slots.noise_power))
    raise _build_unit_error("gain", stated, measured, conversions)


def _check_gain_exponent(slots: Slots, gain: np.ndarray, fits: list[SparseFit]) -> None:
    """Raises if the squared gains fit better, which a median misses for gains near 1.

    Estimation errors in dB double when squared, so they favor the stated gains.
    """
    pilot_energy = normalize_pilots(slots.pilots)[1]
    improvements_db = []
    for slot_gain, fit in zip(gain, fits, strict=True):
        for user, measured, error_variance in _iterate_strongest_users(fit, pilot_energy):
            is_valid = (error_variance > 0) & (slot_gain[:, user] > 0)
            if (measured > _MIN_LINK_SINR * error_variance)[is_valid].any():
                stated = slot_gain[is_valid, user].astype(float)
                variance = np.array([stated, stated**2]) + error_variance[is_valid]
                errors_db = np.abs(_to_db(measured[is_valid] / variance)).mean(axis=1)
                improvements_db.append(errors_db[0] - errors_db[1])
    improvement_db = np.array(improvements_db)
    if len(improvement_db) and _exceeds_tolerance(
        improvement_db, _MIN_IMPROVEMENT_DB, _MIN_IMPROVEMENT_DB
    ):
        raise InputError(
            "gain contradicts the received power: gain² fits it better, by "
            f"{np.median(improvement_db):.1f} dB per link, and gain must be a linear power per "
            "symbol in the unit of |y|². It is probably an amplitude: square it"
        )


def _iterate_strongest_users(
    fit: SparseFit, pilot_energy: np.ndarray
) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Each strongest user's index, its measured gain `[ap]`, and the error variance `[ap]`."""
    sinr, channel = fit.compute_sinr(), fit.estimate_channel()
    column_users = fit.user_indices % len(pilot_energy)
    user_power = np.bincount(column_users, fit.user_power)
    for user in np.argsort(-user_power)[: min(_USERS_PER_SLOT, len(set(column_users)))]:
        is_own = column_users == user
        energy = (np.abs(channel[is_own]) ** 2).mean(axis=2).sum(axis=0)
        error_variance = fit.ap_power * (fit.user_power / (1 + sinr))[is_own].sum()
        yield user, energy / pilot_energy[user], error_variance / pilot_energy[user]


def _measure_links(slots: Slots, gain: np.ndarray, fits: list[SparseFit]) -> np.ndarray:
    """Measures the links on which the strongest users are well above interference and noise.

    Links are selected by the received signal alone, so errors in `gain` cause no selection bias.

    Returns:
        `[link, 4]`: the measured gain, the stated gain, and the minimum and the sum of the stated
        gains of all users with a similar pilot.
    """
    pilots, pilot_energy = normalize_pilots(slots.pilots)
    links = [np.zeros((0, 4))]
    for slot_gain, fit in zip(gain, fits, strict=True):
        for user, measured, error_variance in _iterate_strongest_users(fit, pilot_energy):
            is_strong = measured > _MIN_LINK_SINR * error_variance
            is_similar = np.abs(pilots[:, user].conj() @ pilots) ** 2 > _MAX_PILOT_COHERENCE
            similar_gain = slot_gain[:, is_similar] * pilot_energy[is_similar] / pilot_energy[user]
            columns = measured, slot_gain[:, user], similar_gain.min(1), similar_gain.sum(1)
            # A gain of 0 marks a link that was not measured.
            links.append(np.column_stack(columns)[is_strong & (slot_gain[:, user] > 0)])
    return np.concatenate(links)


def _exceeds_tolerance(ratio_db: np.ndarray, tolerance_db: float, min_deviation_db: float) -> bool:
    deviation_db = max(_estimate_deviation(ratio_db), min_deviation_db)
    # The standard error of a Gaussian sample's median.
    standard_error_db = deviation_db * np.sqrt(np.pi / 2 / len(ratio_db))
    return bool(np.median(ratio_db) > tolerance_db + _STANDARD_ERROR_COUNT * standard_error_db)


def _estimate_deviation(values: np.ndarray) -> float:
    """The standard deviation of Gaussian values, from their median absolute deviation."""
    return float(1.4826 * np.median(np.abs(values - np.median(values))))


def _build_unit_error(
    name: str, stated: np.ndarray, measured: np.ndarray, conversions: dict[str, np.ndarray]
) -> InputError:
    """Names the conversions of `stated`, among these and the common ones, that give `measured`."""
    db_cause = f"in dB: convert it with 10**({name}/10)"
    db_option = t", or read the file with {Arguments(gain_unit='db')}" if name == "gain" else ""
    conversions = conversions | {
        db_cause: 10 ** (np.minimum(stated, 400) / 10),
        "an amplitude: square it": stated**2,
        "in mW while |y|² is in W (or from dBm, not dBW): divide it by 1000": stated / 1000,
        "in W while |y|² is in mW (or from dBW, not dBm): multiply it by 1000": stated * 1000,
    }
    errors_db = {
        cause: float(np.median(np.abs(_to_db(measured) - _to_db(converted))))
        for cause, converted in conversions.items()
    }
    ratio_db = _to_db(stated) - _to_db(measured)
    max_error_db = _TOLERANCE_DB + _estimate_deviation(ratio_db) / 2
    causes = [
        c for c in sorted(errors_db, key=errors_db.__getitem__) if errors_db[c] < max_error_db
    ]
    remedies = [t"{cause}{db_option}" if cause == db_cause else cause for cause in causes[:2]]
    diagnosis = (
        t"It is probably {join_alternatives(remedies, '; or ')}"
        if causes
        else "Check its unit (dB, dBm, SNR, amplitude) and any scaling of y or the pilots"
    )
    median_db = np.median(ratio_db)
    return InputError(
        t"{name} contradicts the received power: it is {abs(median_db):.0f} dB too "
        t"{'high' if median_db > 0 else 'low'} (median {np.median(stated):.3g}, measured "
        t"{np.median(measured):.3g}), and must be a linear power per symbol in the unit of |y|². "
        t"{diagnosis}"
    )


def _to_db(power: np.ndarray) -> np.ndarray:
    return 10 * np.log10(np.maximum(power, np.finfo(float).tiny))
