"""Fields that have no effect on the slots, given the other fields of a scenario."""

import dataclasses
from collections.abc import Container
from typing import TYPE_CHECKING

from cfdetect.errors import InputError
from cfdetect.scenario.path_loss import get_formulas

if TYPE_CHECKING:
    from cfdetect.scenario.scenario import Scenario

_LINK_BUDGET_FIELDS = (
    "area_side_m",
    "wrap_around",
    "ap_height_m",
    "min_distance_m",
    "ap_layout",
    "path_loss",
    "carrier_ghz",
    "shadowing_db",
    "max_power_mw",
    "noise_dbm",
)
# The base scenario of a sweep over `impulse_prob` or `target_snr_db` has to set these on their own.
_PERMITTED_UNUSED_FIELDS = ("impulse_db", "outage")


def find_unused_fields(scenario: Scenario) -> dict[str, str]:
    """Returns the condition that disables each unused field, by the field's name."""
    conditions = {}
    if not any(formula.carrier_slope_db for formula in get_formulas(scenario.path_loss)):
        conditions["carrier_ghz"] = (
            f"with path_loss={scenario.path_loss}, which has no carrier term"
        )
    if scenario.measured_snr_db is not None:
        condition = "with measured_snr_db, which gives every link's SNR"
        conditions |= dict.fromkeys(_LINK_BUDGET_FIELDS, condition)
    if scenario.pilots is not None:
        conditions["pilot_seed"] = "when pilots are given"
    if not scenario.impulse_prob:
        conditions["impulse_db"] = "unless impulse_prob is above 0"
    if scenario.target_snr_db is None:
        conditions["outage"] = "unless target_snr_db is set"
    return conditions


def reject_unused_fields(scenario: Scenario, names: Container[str]) -> None:
    """Raises InputError if a field among `names` is unused and differs from its default."""
    conditions = find_unused_fields(scenario)
    for field in dataclasses.fields(scenario):
        name, value = field.name, getattr(scenario, field.name)
        is_checked = name in names and name not in _PERMITTED_UNUSED_FIELDS
        if is_checked and name in conditions and value != field.default:
            raise InputError(
                f"{name}={value} has no effect {conditions[name]}: "
                f"leave it at its default, {field.default}"
            )
