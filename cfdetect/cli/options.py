"""The options that name a scenario, which most commands share."""

import argparse
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from cfdetect.errors import InputError, build_unknown_name_error
from cfdetect.scenario import PRESETS, TYPICAL_FAULTS, Scenario
from cfdetect.scenario.delays import has_delays
from cfdetect.validation import parse_json_option

_FILE_FIELDS = ("pilots", "measured_snr_db", "ap_positions_m", "user_positions_m", "activity_prob")
_OFFSET_FAULTS = ("frequency_offset_cycles", "timing_offset_cycles")
_LITERALS = {"true": True, "false": False, "none": None, "null": None}


def add_scenario_arguments(parser: argparse.ArgumentParser, extra_help: str = "") -> None:
    """Adds SCENARIO, `--set` and `--link-faults`. `extra_help` extends the help of SCENARIO."""
    parser.add_argument(
        "scenario",
        nargs="?",
        default="paper",
        metavar="SCENARIO",
        help=f"a preset ({', '.join(PRESETS)}) or a JSON file{extra_help} (default: paper)",
    )
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="FIELD=VALUE",
        help="change a field of the scenario; repeatable. VALUE is a number, a string, a list or "
        f"JSON, and for {', '.join(_FILE_FIELDS)} it may be a file",
    )
    parser.add_argument(
        "--link-faults",
        action="store_true",
        help="enable every link impairment at its typical value",
    )


def build_scenario(args: argparse.Namespace) -> Scenario:
    """Builds the scenario that the options describe. `--set` overrides `--link-faults`."""
    if args.scenario in PRESETS:
        base = Scenario.preset(args.scenario)
    elif Path(args.scenario).suffix or Path(args.scenario).is_file():
        base = Scenario.load(args.scenario)
    else:
        raise build_unknown_name_error("preset", args.scenario, PRESETS)
    fields = {
        name: resolve_field_value(name, parse_value(text))
        for name, text in parse_assignments(args.set)
    }
    scenario = base.replace(**fields)
    if not args.link_faults:
        return scenario
    # These offsets conflict with the delay fields, which model them in more detail.
    has_own_offsets = has_delays(scenario) or scenario.pilot_domain == "frequency"
    excluded = {*fields, *(_OFFSET_FAULTS if has_own_offsets else ())}
    return scenario.replace(
        **{name: value for name, value in TYPICAL_FAULTS.items() if name not in excluded}
    )


def get_scenario_inputs(args: argparse.Namespace) -> list[str]:
    """Returns the option values that may be input files, which a command must not overwrite."""
    return [args.scenario, *(text for _, text in parse_assignments(args.set))]


def parse_assignments(options: list[str]) -> list[tuple[str, str]]:
    """Splits each FIELD=VALUE."""
    pairs = [option.partition("=") for option in options]
    for name, _, text in pairs:
        if not name.strip() or not text.strip():
            raise InputError(f"expected FIELD=VALUE, such as num_antennas=2, not {name or text!r}")
    return [(name.strip(), text.strip()) for name, _, text in pairs]


def parse_value(text: str) -> object:
    """Parses JSON, a comma-separated list, a number, true, false or none, or returns `text`."""
    for json_text in (text, f"[{text}]"):
        with suppress(json.JSONDecodeError):
            return parse_json_option(json_text)
    if "," in text and not Path(text).is_file():
        return [parse_value(part.strip()) for part in text.split(",")]
    try:
        return float(text)
    except ValueError:
        return _LITERALS.get(text.lower(), text)


def resolve_field_value(name: str, value: object) -> object:
    """Returns the table in the file that `value` names, or else `value` itself."""
    if name not in _FILE_FIELDS or not isinstance(value, str):
        return value
    from cfdetect.files import read_table
    from cfdetect.files.variables import split_source

    if not Path(split_source(value)[0]).is_file():
        raise InputError(f"{name} must be numbers or a file, and there is no file {value!r}")
    table = read_table(value, name)
    return table.ravel() if name == "activity_prob" and 1 in table.shape else table


def get_explicit_options(args: argparse.Namespace, names: tuple[str, ...]) -> dict[str, Any]:
    """Returns those of `names` that were given, so that the others keep the library's defaults."""
    return {name: vars(args)[name] for name in names if vars(args)[name] is not None}
