"""`cfdetect evaluate`: a table and an ROC that compare detectors."""

import argparse
import dataclasses
from contextlib import ExitStack
from pathlib import Path

from cfdetect.atomic import write_file_group
from cfdetect.cli.file_options import add_file_arguments, open_file
from cfdetect.cli.flags import format_flag
from cfdetect.cli.options import add_scenario_arguments, build_scenario, get_scenario_inputs
from cfdetect.cli.run_options import (
    add_run_arguments,
    open_run_options,
    print_output_paths,
    resolve_output_paths,
)
from cfdetect.detection.offset_estimation import estimate_offset_range
from cfdetect.detection.signal_checks.pilot_match import check_pilot_fit
from cfdetect.errors import InputError
from cfdetect.evaluation.comparison import evaluate
from cfdetect.result import RESULT_FILE
from cfdetect.scenario import PRESETS, Scenario
from cfdetect.slots.source import SlotSource, sample_slots

_OUTPUT_NAMES = (RESULT_FILE, "summary.csv", "roc.png")
_BENCHMARK = "cell_free_activity"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    extra_help = f"; or a benchmark, {_BENCHMARK}/CONFIG; or a file of labelled slots"
    add_scenario_arguments(parser, extra_help)
    add_run_arguments(parser)
    add_file_arguments(parser)


def run_command(args: argparse.Namespace) -> None:
    name, source_kind = args.scenario, _get_source_kind(args.scenario)
    _reject_unused_options(args, source_kind)
    paths = resolve_output_paths(args, _OUTPUT_NAMES, get_scenario_inputs(args))
    with ExitStack() as stack:
        source: Scenario | SlotSource
        scenario = None
        if source_kind == "scenario":
            source = build_scenario(args)
        elif source_kind == "benchmark":
            from cfdetect.datasets import open_benchmark

            scenario, source = open_benchmark(name)
        else:
            source = file = stack.enter_context(open_file(name, args))
            resolve_output_paths(args, _OUTPUT_NAMES, file.paths)
            if not args.no_pilot_check:
                sample = sample_slots(file)
                check_pilot_fit(sample, offset_range=estimate_offset_range(sample).offset_range)
        result = evaluate(source, scenario=scenario, **stack.enter_context(open_run_options(args)))
    if source_kind != "scenario":
        result = dataclasses.replace(
            result, source=Path(name).name if source_kind == "file" else name
        )
    print(result.table())

    from cfdetect.plots import plot_roc, save_figure

    result_path, csv_path, figure_path = paths
    backup_paths = write_file_group(
        {
            result_path: result.save,
            csv_path: result.save_csv,
            figure_path: lambda path: save_figure(plot_roc(result, linear=args.linear), path),
        }
    )
    print_output_paths(paths, backup_paths)


def _get_source_kind(name: str) -> str:
    path = Path(name)
    if path.parts[:1] == (_BENCHMARK,) and not path.is_file():
        return "benchmark"
    if name in PRESETS or path.suffix.lower() == ".json" or not (path.suffix or path.is_file()):
        return "scenario"
    return "file"


def _reject_unused_options(args: argparse.Namespace, source_kind: str) -> None:
    if source_kind != "scenario" and (args.set or args.link_faults):
        raise InputError(f"--set and --link-faults change a scenario, and this is a {source_kind}")
    parser = argparse.ArgumentParser()
    add_file_arguments(parser)
    for option, default in vars(parser.parse_args([])).items():
        if source_kind != "file" and getattr(args, option) != default:
            hint = ": use --set FIELD=VALUE" if source_kind == "scenario" else ""
            raise InputError(
                f"{format_flag(option)} is for reading a file, and this is a {source_kind}{hint}"
            )
