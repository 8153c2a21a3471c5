"""The stored form of a scenario."""

import dataclasses
import json
from collections import Counter
from collections.abc import Container, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from cfdetect.atomic import PathLike, atomic_path, expand_path
from cfdetect.errors import InputError
from cfdetect.scenario.fields import validate_table
from cfdetect.slots import convert_to_real
from cfdetect.validation import validate_format_version

if TYPE_CHECKING:
    from cfdetect.scenario.scenario import Scenario

FORMAT_VERSION = 1

# Stored key: attribute. These keys are always written, in this order. TFDS names and the digests of
# sweeps hash them, so no key may be added, renamed or moved. A field that is not listed is stored
# under its own name, and only if it differs from its default.
_ATTRIBUTES_BY_KEY = {
    "num_aps": "num_aps",
    "num_antennas": "num_antennas",
    "num_users": "num_users",
    "pilot_length": "pilot_length",
    "activity_prob": "activity_prob",
    "activity": "activity",
    "area_side_m": "area_side_m",
    "wrap_around": "wrap_around",
    "ap_height_m": "ap_height_m",
    "min_distance_m": "min_distance_m",
    "ap_layout": "ap_layout",
    "ap_positions_m": "ap_positions_m",
    "user_positions_m": "user_positions_m",
    "fixed_site": "fixed_site",
    "site_seed": "site_seed",
    "path_loss": "path_loss",
    "carrier_ghz": "carrier_ghz",
    "shadowing_db": "shadowing_db",
    "measured_snr_db": "measured_snr_db",
    "max_power_mw": "max_power_mw",
    "noise_dbm": "noise_dbm",
    "target_snr_db": "target_snr_db",
    "outage": "outage",
    "pilot_family": "pilot_family",
    "pilot_seed": "pilot_seed",
    "dft_size": "dft_size",
    "pilots": "pilots",
    "rician_k_db": "rician_k_db",
    "antenna_correlation": "antenna_correlation",
    "receiver_gain_db": "receiver_gain_db",
    "noise_figure_db": "noise_figure_db",
    "dead_ap_prob": "dead_ap_prob",
    "fronthaul_bits": "fronthaul_bits",
    "frequency_offset_cycles": "frequency_offset_cycles",
    "timing_offset_cycles": "timing_offset_cycles",
    "impulse_prob": "impulse_prob",
    "impulse_db": "impulse_db",
    "gain_error_db": "gain_error_db",
    "noise_error_db": "noise_error_db",
}


def serialize_fields(scenario: Scenario, required_names: Container[str] = ()) -> dict[str, Any]:
    """Returns the format version and the fields, in JSON types.

    Args:
        scenario: The scenario to serialize.
        required_names: Optional fields to include even at their defaults.
    """
    optional_names = sorted(
        field.name
        for field in dataclasses.fields(scenario)
        if field.name not in _ATTRIBUTES_BY_KEY.values()
        and (field.name in required_names or getattr(scenario, field.name) != field.default)
    )
    attributes = _ATTRIBUTES_BY_KEY | {name: name for name in optional_names}
    values = {key: serialize_field(scenario, name) for key, name in attributes.items()}
    return {"format_version": FORMAT_VERSION, **values}


def serialize_field(scenario: Scenario, name: str) -> Any:
    """Returns one field in JSON types. Pilots gain a last axis of (real, imaginary)."""
    value = getattr(scenario, name)
    if name == "pilots" and value is not None:
        return convert_to_real(np.array(value)).tolist()
    return json.loads(json.dumps(value))


def deserialize_fields(stored: Mapping[str, Any]) -> dict[str, Any]:
    """The inverse of `serialize_fields`: returns the values by attribute name, not validated."""
    fields = {_ATTRIBUTES_BY_KEY.get(key, key): value for key, value in stored.items()}
    validate_format_version("the scenario", fields.pop("format_version", 1), FORMAT_VERSION)
    pilots = np.array(fields.get("pilots"), dtype=object)
    if pilots.ndim == 3 and pilots.shape[-1] == 2:
        parts = validate_table("pilots", pilots.reshape(-1, 2).tolist(), "[symbol, user]", 1e30)
        fields["pilots"] = np.array(parts).view(complex).reshape(pilots.shape[:2])
    return fields


def write_scenario_file(path: PathLike, stored: Mapping[str, Any]) -> None:
    """Writes a JSON object atomically, one key per line."""
    lines = (f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in stored.items())
    with atomic_path(path) as temporary_path:
        temporary_path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def read_scenario_file(path: PathLike) -> dict[str, Any]:
    """Returns the JSON object in a file, or raises InputError."""
    content = expand_path(path).read_bytes()
    try:
        stored = json.loads(content, object_pairs_hook=_reject_duplicate_keys)
    except ValueError as error:
        raise InputError(f"{path} is not a valid JSON scenario: {error}") from None
    if not isinstance(stored, dict):
        raise InputError(f"{path} must hold one JSON object of scenario fields")
    return stored


def _reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise InputError(f"{key} is given twice")
    return dict(pairs)
