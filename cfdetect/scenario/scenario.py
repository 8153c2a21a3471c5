"""The description of a network."""

# ruff: noqa: RUF009  (each field default is a `dataclasses.field` with a validator attached)

import copy
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np

from cfdetect.atomic import PathLike
from cfdetect.errors import InputError, build_unknown_name_error
from cfdetect.offsets import PILOT_DOMAINS, OffsetRange
from cfdetect.scenario.delays import (
    MAX_DELAY_SYMBOLS,
    check_delay_fields,
    compute_offset_range,
    compute_window_length,
)
from cfdetect.scenario.fields import (
    Table,
    define_field,
    require_choice,
    require_float,
    require_integer,
    validate_boolean,
    validate_choice,
    validate_delay_range,
    validate_path_loss,
    validate_path_powers,
    validate_pilot_matrix,
    validate_positions,
    validate_probabilities,
    validate_seed,
    validate_snr_table,
)
from cfdetect.scenario.path_loss import get_formulas
from cfdetect.scenario.pilots import PILOT_FAMILIES, PilotFamily, compute_default_dft_size
from cfdetect.scenario.presets import PRESETS, infer_preset
from cfdetect.scenario.serialization import (
    deserialize_fields,
    read_scenario_file,
    serialize_fields,
    write_scenario_file,
)
from cfdetect.scenario.unused_fields import reject_unused_fields

# The size limit of one slot's channel [ap, user, antenna] or symbols [ap, symbol, antenna].
MAX_VALUES_PER_SLOT = 2**23

# The size fields that each table's two axes fix.
_TABLE_SIZES = {
    "ap_positions_m": ("num_aps", None),
    "user_positions_m": ("num_users", None),
    "measured_snr_db": (None, "num_aps"),
    "pilots": ("pilot_length", "num_users"),
}


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class Scenario:
    """A frozen, validated description of a network. The defaults are the paper's.

    `docs/scenarios.md` describes every field. Tables may be arrays, and are kept as tuples.

    >>> Scenario.preset("short", num_antennas=3)
    Scenario(num_antennas=3, pilot_length=16)
    """

    num_aps: int = define_field(20, require_integer(1, 1024))
    num_antennas: int = define_field(1, require_integer(1, 256))
    num_users: int = define_field(200, require_integer(1, 20_000))
    pilot_length: int = define_field(40, require_integer(1, 512))

    activity_prob: float | tuple[float, ...] = define_field(0.1, validate_probabilities)
    activity: str = define_field("bernoulli", require_choice(("bernoulli", "fixed-count")))

    area_side_m: float = define_field(1000.0, require_float(1, 1e5))
    wrap_around: bool = define_field(False, validate_boolean)
    ap_height_m: float = define_field(0.0, require_float(0, 1e5))
    min_distance_m: float = define_field(1.0, require_float(0.1, 1e5))
    ap_layout: str = define_field("uniform", require_choice(("uniform", "grid")))
    ap_positions_m: Table | None = define_field(None, validate_positions)
    user_positions_m: Table | None = define_field(None, validate_positions)
    fixed_site: bool = define_field(False, validate_boolean)
    site_seed: int = define_field(0, validate_seed)

    path_loss: str | tuple[float, float] = define_field("factory-sh", validate_path_loss)
    carrier_ghz: float = define_field(1.9, require_float(0.01, 1000))
    shadowing_db: float = define_field(5.9, require_float(0, 30))
    measured_snr_db: Table | None = define_field(None, validate_snr_table)

    max_power_mw: float = define_field(200.0, require_float(1e-6, 1e6))
    noise_dbm: float = define_field(-109.0, require_float(-200, 0))
    target_snr_db: float | None = define_field(None, require_float(-60, 120))
    outage: str | None = define_field(None, require_choice(("silent", "full-power")))

    pilot_family: str = define_field("gaussian", require_choice(PILOT_FAMILIES))
    pilot_seed: int = define_field(0, validate_seed)
    dft_size: int | None = define_field(None, require_integer(1, 2**17))
    pilots: Table | None = define_field(None, validate_pilot_matrix)

    rician_k_db: float | None = define_field(None, require_float(-60, 60))
    antenna_correlation: float = define_field(0.0, require_float(0, 1))
    receiver_gain_db: float = define_field(0.0, require_float(0, 60))
    noise_figure_db: float = define_field(0.0, require_float(0, 60))
    dead_ap_prob: float = define_field(0.0, require_float(0, 1))
    fronthaul_bits: int | None = define_field(None, require_integer(1, 24))
    frequency_offset_cycles: float = define_field(0.0, require_float(0, 256))
    timing_offset_cycles: float = define_field(0.0, require_float(0, 256))
    impulse_prob: float = define_field(0.0, require_float(0, 1))
    impulse_db: float = define_field(20.0, require_float(0, 80))
    gain_error_db: float = define_field(0.0, require_float(0, 30))
    noise_error_db: float = define_field(0.0, require_float(0, 30))

    pilot_domain: str = define_field("time", require_choice(PILOT_DOMAINS))
    delay_symbols: tuple[float, float] = define_field((0.0, 0.0), validate_delay_range)
    fractional_delays: bool = define_field(False, validate_boolean)
    cyclic_prefix: bool = define_field(False, validate_boolean)
    bandwidth_mhz: float | None = define_field(None, require_float(1e-6, 1e4))
    num_paths: int = define_field(1, require_integer(1, 64))
    delay_spread_symbols: float = define_field(0.0, require_float(0, MAX_DELAY_SYMBOLS))
    path_decay_db: float = define_field(0.0, require_float(0, 40))
    path_powers: tuple[float, ...] | None = define_field(None, validate_path_powers)

    # The preset that was chosen, if any. It is not a field, so equality and hashes ignore it.
    _preset_name = ""

    def __post_init__(self) -> None:
        self._validate()
        reject_unused_fields(self, self._get_fields())

    @classmethod
    def preset(cls, name: str, **fields: Any) -> Self:
        """Returns a named scenario, with any fields changed as by `replace`."""
        scenario = cls(**PRESETS[validate_choice("preset", name, PRESETS)])
        object.__setattr__(scenario, "_preset_name", name)
        return scenario.replace(**fields)

    def replace(self, **fields: Any) -> Self:
        """Returns a copy with some fields changed. A new table sets its sizes, unless given.

        Raises:
            InputError: If a name or a value is invalid, or a changed field would have no effect.
        """
        scenario = self._copy_with(fields)
        changed_names = set(scenario.changes(self))
        if "path_loss" in changed_names:
            changed_names.add("carrier_ghz")
        reject_unused_fields(scenario, changed_names)
        return scenario

    def changes(self, base: Scenario | None = None) -> dict[str, Any]:
        """Returns the fields that differ from `base`, which is the `paper` preset by default."""
        base_fields = (base or type(self)())._get_fields()
        fields = self._get_fields()
        return {name: value for name, value in fields.items() if value != base_fields[name]}

    def describe(self) -> str:
        """Returns the preset and what differs from it, such as `urban, num_aps=8`.

        The preset is the one that was chosen, or else the one that the fields resemble.
        """
        name = self._preset_name or infer_preset(self._get_fields())
        return ", ".join([name, *_format_assignments(self.changes(self.preset(name)), str)])

    def __repr__(self) -> str:
        return f"Scenario({', '.join(_format_assignments(self.changes(), repr))})"

    @property
    def window_length(self) -> int:
        """The samples per slot in `y`: `pilot_length`, plus the largest delay unless cyclic."""
        return compute_window_length(self)

    @property
    def offset_range(self) -> OffsetRange | None:
        """A range that covers every delay and frequency offset, or None for synchronous users."""
        return compute_offset_range(self)

    def compute_path_loss_coefficients(self) -> list[tuple[float, float]]:
        """Returns pairs (A, B). The loss in dB is the maximum of A + B·log₁₀(d in m) over them."""
        formulas = get_formulas(self.path_loss)
        return [formula.compute_coefficients(self.carrier_ghz) for formula in formulas]

    def build_pilot_matrix(self) -> np.ndarray:
        """Returns the pilots `[symbol, user]`: as given, or the family's at unit symbol power."""
        if self.pilots is not None:
            return np.array(self.pilots, np.complex64)
        return self._build_pilot_family().generate_sequences(self.num_users, self.pilot_seed)

    def unassigned_pilots(self, count: int) -> np.ndarray:
        """Returns up to `count` unassigned sequences `[symbol, sequence]` of the pilot family.

        Raises:
            InputError: If the scenario has explicit `pilots`, and so no family.
        """
        if self.pilots is not None:
            raise InputError("a scenario with its own pilots has no unassigned sequences")
        sequences = self._build_pilot_family().generate_sequences(
            self.num_users + count, self.pilot_seed
        )
        return sequences[:, self.num_users :]

    def _build_pilot_family(self) -> PilotFamily:
        size = self.dft_size or compute_default_dft_size(self.pilot_length, self.num_users)
        return PilotFamily(self.pilot_family, self.pilot_length, size)

    def to_settings(self) -> dict[str, Any]:
        """Returns the stored form without the preset's name, so equal scenarios give equal dicts.

        Hashes and the checks before a resume use this. A field added after the first release is
        omitted at its default.
        """
        return serialize_fields(self)

    def to_dict(self) -> dict[str, Any]:
        """Returns the stored form, with the key `preset` where the fields do not imply it."""
        if self._preset_name in ("", infer_preset(self._get_fields())):
            return self.to_settings()
        return serialize_fields(self, PRESETS[self._preset_name]) | {"preset": self._preset_name}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """The inverse of `to_dict`. Omitted fields come from the key `preset`, or from `paper`.

        A dict with a `format_version` was written by cfdetect, and keeps its unused fields. In any
        other, they raise InputError.
        """
        fields = deserialize_fields(stored)
        base = cls.preset(fields.pop("preset", "paper"))
        scenario = base._copy_with(fields) if "format_version" in stored else base.replace(**fields)
        if "preset" not in stored:
            object.__setattr__(scenario, "_preset_name", infer_preset(scenario._get_fields()))
        return scenario

    def save(self, path: PathLike) -> None:
        """Writes the scenario as JSON, one field per line."""
        write_scenario_file(path, self.to_dict())

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Reads a JSON file that `save` wrote, or one with just the fields to change."""
        try:
            return cls.from_dict(read_scenario_file(path))
        except RecursionError:
            raise InputError(f"{path} is not a valid JSON scenario: nested too deeply") from None

    def _get_fields(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def _copy_with(self, fields: Mapping[str, Any]) -> Self:
        """`replace` without the check for unused fields."""
        validators = {field.name: field.metadata["validator"] for field in dataclasses.fields(self)}
        for name in fields:
            if name not in validators:
                raise build_unknown_name_error("scenario field", name, validators)
        for name, sizes in _TABLE_SIZES.items():
            if fields.get(name) is not None:
                shape = np.shape(validators[name](name, fields[name]))
                fields = {s: n for s, n in zip(sizes, shape, strict=True) if s} | dict(fields)
        scenario = copy.copy(self)
        for name, value in fields.items():
            object.__setattr__(scenario, name, value)
        scenario._validate()
        return scenario

    def _validate(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if value is not None or field.default is not None:
                object.__setattr__(self, field.name, field.metadata["validator"](field.name, value))
        check_delay_fields(self)
        self._check_sizes()
        self._check_combinations()

    def _check_sizes(self) -> None:
        for name, sizes in _TABLE_SIZES.items():
            table = getattr(self, name)
            actual_sizes = (
                () if table is None else zip(sizes, (len(table), len(table[0])), strict=True)
            )
            for size, count in actual_sizes:
                if size and count != getattr(self, size):
                    raise InputError(f"{size} is {getattr(self, size)}, but {name} has {count}")
        if isinstance(self.activity_prob, tuple) and len(self.activity_prob) != self.num_users:
            raise InputError(
                f"num_users is {self.num_users}, but activity_prob has {len(self.activity_prob)}"
            )
        column_count = max(self.num_users * self.num_paths, self.window_length)
        value_count = self.num_aps * self.num_antennas * column_count
        if value_count > MAX_VALUES_PER_SLOT:
            raise InputError(
                f"num_aps × num_antennas × max(num_users × num_paths, window_length) is "
                f"{value_count:,}, and the limit is {MAX_VALUES_PER_SLOT:,}"
            )
        if self.pilots is None:
            self._build_pilot_family().validate_capacity(self.num_users)

    def _check_combinations(self) -> None:
        """Raises InputError for combinations of fields that contradict each other."""
        if self.target_snr_db is not None and self.outage is None:
            raise InputError(
                "target_snr_db needs a rule for users that cannot reach it: "
                "set outage to silent or full-power"
            )
        if self.activity == "fixed-count" and isinstance(self.activity_prob, tuple):
            raise InputError("fixed-count activity needs one activity_prob for all users")
        if self.site_seed and not self.fixed_site:
            raise InputError("site_seed has no effect unless fixed_site is true")
        if self.dft_size and self.pilot_family != "dft":
            raise InputError("dft_size has no effect unless pilot_family is dft")
        if self.pilots and self.pilot_family != "gaussian":
            raise InputError("give either pilots or a pilot_family, not both")
        if self.ap_positions_m and self.ap_layout != "uniform":
            raise InputError("give either ap_positions_m or an ap_layout, not both")
        if self.measured_snr_db and (self.ap_positions_m or self.user_positions_m):
            raise InputError("give either measured_snr_db or positions, not both")


def _format_assignments(fields: Mapping[str, Any], format_text: Callable[[Any], str]) -> list[str]:
    def format_value(value: Any) -> str:
        if np.size(value) > 2:
            return f"<{'×'.join(map(str, np.shape(value)))} values>"
        return f"{value:g}" if isinstance(value, float) else format_text(value)

    return [f"{name}={format_value(value)}" for name, value in fields.items()]
