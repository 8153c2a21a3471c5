"""Slot revisions, which keep stored work from mixing the slots of two versions of the simulator.

A scenario's revision is that of the last change to the slots that it generates. Checkpoints,
searches, sweeps and TFDS names record it unless it is the first, so a change invalidates only the
scenarios that it affects.
"""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, NamedTuple

from cfdetect.atomic import PathLike
from cfdetect.errors import InputError

if TYPE_CHECKING:
    from cfdetect.scenario.scenario import Scenario

SLOT_REVISION_KEY = "slot_revision"
_FIRST_REVISION = 1


class _SlotChange(NamedTuple):
    description: str
    affects: Callable[[Scenario], bool]


_SLOT_CHANGES = {
    2: _SlotChange(
        "path_loss=factory-dl is now the maximum of the DL, SL and line-of-sight formulas",
        lambda s: s.path_loss == "factory-dl" and s.measured_snr_db is None,
    ),
    3: _SlotChange(
        "with fixed_site and rician_k_db, the line of sight now keeps one direction per link",
        lambda s: s.fixed_site and s.rician_k_db is not None and s.num_antennas > 1,
    ),
}


def serialize_slot_revision(*scenarios: Scenario) -> dict[str, int]:
    """Returns the settings entry for the scenarios' latest revision, or {} for the first."""
    revisions = [
        revision
        for revision, change in _SLOT_CHANGES.items()
        if any(map(change.affects, scenarios))
    ]
    return {SLOT_REVISION_KEY: max(revisions)} if revisions else {}


def describe_slot_change(
    stored: Mapping[str, object], requested: Mapping[str, object]
) -> str | None:
    """Returns why two sets of settings stand for different slots, or None at equal revisions."""
    old, new = (each.get(SLOT_REVISION_KEY, _FIRST_REVISION) for each in (stored, requested))
    if old == new:
        return None
    if isinstance(old, int) and isinstance(new, int) and old < new and new in _SLOT_CHANGES:
        return f"the slots of its scenario have changed ({_SLOT_CHANGES[new].description})"
    return f"its slots are of revision {old!s:.20}, and this release generates revision {new}"


def check_slot_revision(
    path: PathLike, stored: Mapping[str, object], requested: Mapping[str, object]
) -> None:
    """Raises InputError if the work stored at `path` used another revision of the slots."""
    if change := describe_slot_change(stored, requested):
        raise InputError(f"cannot resume {path}: {change}. Start again with another output path")
