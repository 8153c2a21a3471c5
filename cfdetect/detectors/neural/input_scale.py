"""Tests whether symbols have the scale at which a model was trained, a noise power of 1.

A change of unit moves the received power and the noise floor by the same number of dB. A change
of activity or transmit power moves only the received power, and distortion raises only the floor.
"""

import dataclasses
import functools

import numpy as np

from cfdetect.detectors.neural.sparse_fit import (
    MIN_FLOOR_SAMPLE_COUNT,
    fit_slot,
    select_slot_indices,
)
from cfdetect.detectors.scaling import normalize_pilots
from cfdetect.errors import InputError
from cfdetect.scenario import Scenario
from cfdetect.simulation.simulator import Simulator
from cfdetect.slots import Slots, convert_to_real

_SCREENING_SLOT_COUNT, _MAX_LEVEL_SLOT_COUNT, _MAX_FLOOR_SLOT_COUNT = 32, 256, 5
_REFERENCE_FLOOR_SLOT_COUNT = 15
_MAX_REFERENCE_ELEMENT_COUNT = 2**25
# The pretrained CNN's miss rate changes little within this tolerance, and doubles at -10 dB.
_TOLERANCE_DB = 1.5
_STANDARD_ERROR_COUNT = 5.0
# The fitted floor of unit noise is within this range, since the fit absorbs part of the noise.
_UNIT_FLOOR_RANGE_DB = (-3.0, 1.0)
# A floor this far below the received power is noise rather than unresolved users.
_RESOLVED_FLOOR_MARGIN_DB = 20.0
# How much the shifts of the level and of the floor may differ in a change of unit.
_SHIFT_MISMATCH_DB = 3.0
# Activity alone moves the level and an unresolved floor together by up to this much.
_UNRESOLVED_TOLERANCE_DB = 5.0
# No plausible change of activity raises the level by more.
_MAX_ACTIVITY_SHIFT_DB = 15.0


@dataclasses.dataclass(frozen=True)
class _ReferenceLevels:
    """Per-slot received power and noise floor in the training scenario, `[slot]`, in dB."""

    level_db: np.ndarray
    floor_db: np.ndarray


class InputScaleCheck:
    """Rejects symbols whose scale contradicts the scenario that a model was trained on."""

    def __init__(self, scenario: Scenario, model_name: str) -> None:
        self._scenario = scenario
        self._model_name = model_name
        # Batches near the last accepted level skip the fit, which costs more than the model.
        self._accepted_level_db = np.inf

    def validate(self, slots: Slots) -> None:
        """Raises `InputError`, with the factor that corrects `y`, if its scale is wrong."""
        if self._matches_accepted_level(slots.y[:: max(1, len(slots) // _SCREENING_SLOT_COUNT)]):
            return
        slots = slots[:: max(1, len(slots) // _MAX_LEVEL_SLOT_COUNT)]
        levels_db = _compute_levels_db(slots.y)
        is_in_service = np.isfinite(levels_db)
        if not is_in_service.any():
            return
        level_db = float(levels_db[is_in_service].mean())
        shift_db = self._estimate_scale_error_db(slots[np.flatnonzero(is_in_service)], level_db)
        if shift_db is not None:
            raise InputError(
                f"model {self._model_name!r} expects a noise power of 1, but the scale of y is "
                f"about {abs(shift_db):.0f} dB too {'high' if shift_db > 0 else 'low'}, as in "
                "volts, √mW or ADC counts",
                remedy="divide y by the square root of its noise power (about "
                f"{10 ** (shift_db / 20):.2g}), or use 'unfolded', which accepts any scale",
            )
        self._accepted_level_db = level_db

    def _matches_accepted_level(self, y: np.ndarray) -> bool:
        margin_db = _TOLERANCE_DB + _STANDARD_ERROR_COUNT / np.sqrt(len(y))
        return bool(abs(_compute_levels_db(y).mean() - self._accepted_level_db) < margin_db)

    def _estimate_scale_error_db(self, slots: Slots, level_db: float) -> float | None:
        """The power of `y` relative to the expected scale, or None if that is plausibly 0 dB."""
        floor_db = float(np.median(_compute_floors_db(slots, _MAX_FLOOR_SLOT_COUNT)))
        min_floor_db, max_floor_db = _UNIT_FLOOR_RANGE_DB
        has_unit_floor = min_floor_db < floor_db < max_floor_db
        if has_unit_floor and level_db > floor_db + _RESOLVED_FLOOR_MARGIN_DB:
            return None

        reference = _simulate_reference_levels(self._scenario)
        if not len(reference.level_db):
            return None
        slot_count, sample_count = len(slots), slots.y[0].size
        level_shift_db = level_db - float(reference.level_db.mean())
        reference_floor_db = float(np.median(reference.floor_db))
        floor_shift_db = floor_db - reference_floor_db
        standard_error_db = reference.level_db.std() / np.sqrt(slot_count)
        # The second term covers the heavy tails of the level of a single slot.
        margin_db = max(
            _STANDARD_ERROR_COUNT * standard_error_db,
            2 * np.abs(reference.level_db - reference.level_db.mean()).max() / slot_count,
        )
        floor_error_db = reference.floor_db.std() / np.sqrt(min(slot_count, _MAX_FLOOR_SLOT_COUNT))
        is_resolved = reference_floor_db < max_floor_db + _UNRESOLVED_TOLERANCE_DB
        if is_resolved:
            floor_error_db = min(floor_error_db, _SHIFT_MISMATCH_DB)
        mismatch_db = _SHIFT_MISMATCH_DB + 3 * standard_error_db + 2 * floor_error_db
        shifts_agree = abs(level_shift_db - floor_shift_db) < mismatch_db
        tolerance_db = _TOLERANCE_DB if is_resolved else _UNRESOLVED_TOLERANCE_DB
        min_floor_db -= self._scenario.receiver_gain_db
        # The mean of n exponential samples is rarely 40/√n dB below its expectation.
        is_below_noise = level_db < min_floor_db - 40 / np.sqrt(sample_count)
        has_low_floor = (
            sample_count >= MIN_FLOOR_SAMPLE_COUNT
            and floor_db < min(min_floor_db, reference.floor_db.min()) - _TOLERANCE_DB
            and (shifts_agree or level_shift_db < -margin_db)
        )
        has_equal_shifts = (
            shifts_agree
            and abs(level_shift_db) > tolerance_db + margin_db
            and floor_shift_db * np.sign(level_shift_db) > tolerance_db
        )
        has_excess_power = (
            level_shift_db > _MAX_ACTIVITY_SHIFT_DB + margin_db
            and floor_shift_db > _MAX_ACTIVITY_SHIFT_DB
        )
        if not (is_below_noise or has_low_floor or has_equal_shifts or has_excess_power):
            return None
        return floor_shift_db if is_resolved and shifts_agree else level_shift_db


@functools.lru_cache(maxsize=8)
def _simulate_reference_levels(scenario: Scenario) -> _ReferenceLevels:
    elements_per_slot = scenario.num_aps * (
        scenario.num_users + scenario.pilot_length * scenario.num_antennas
    )
    slot_count = int(
        np.clip(_MAX_REFERENCE_ELEMENT_COUNT // elements_per_slot, 8, _MAX_LEVEL_SLOT_COUNT)
    )
    slots = Simulator(scenario, stream="calibration").draw(slot_count)
    slots = slots[np.flatnonzero(~slots.ap_outage_mask.all(axis=1))]
    floor_db = _compute_floors_db(slots, _REFERENCE_FLOOR_SLOT_COUNT)
    return _ReferenceLevels(_compute_levels_db(slots.y), floor_db)


def _compute_levels_db(y: np.ndarray) -> np.ndarray:
    """`[slot]`: the received power per sample in dB, averaged over the APs in service, or NaN."""
    parts = convert_to_real(y).reshape(*y.shape[:2], 2 * y.shape[2] * y.shape[3])
    energy = np.einsum("sap,sap->sa", parts, parts, dtype=float)
    return _average_db(energy / (y.shape[2] * y.shape[3]))


def _compute_floors_db(slots: Slots, max_slot_count: int) -> np.ndarray:
    """The fitted noise floor in dB of evenly spaced slots, averaged over the APs in service."""
    pilots = normalize_pilots(slots.pilots)[0]
    y = slots.y[select_slot_indices(slots, max_slot_count)]
    return np.array([_average_db(fit_slot(slot, pilots).estimate_noise_floor()) for slot in y])


def _average_db(power: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        total_db = 10 * np.log10(np.where(power > 0, power, 1)).sum(axis=-1)
        return np.asarray(total_db / np.count_nonzero(power, axis=-1))
