"""`cfdetect sweep`: evaluations over one or two scenario fields."""

import argparse

from cfdetect.atomic import write_file_group
from cfdetect.cli.options import (
    add_scenario_arguments,
    build_scenario,
    get_scenario_inputs,
    parse_assignments,
    parse_value,
    resolve_field_value,
)
from cfdetect.cli.run_options import (
    add_run_arguments,
    open_run_options,
    print_output_paths,
    resolve_output_paths,
)
from cfdetect.errors import InputError
from cfdetect.evaluation.sweeps import sweep
from cfdetect.result.sweep_result import RESULT_FILE

_OUTPUT_NAMES = (RESULT_FILE, "sweep.csv", "sweep.tex", "sweep.png")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Run the same command again to resume a sweep that was stopped."
    add_scenario_arguments(parser)
    parser.add_argument(
        "--over",
        action="append",
        required=True,
        metavar="FIELD=A,B,C",
        help="the field along the plot's axis; give a second one for a curve at each of its values",
    )
    parser.add_argument(
        "--precision",
        type=float,
        metavar="FRACTION",
        help="stop a point before --slots once every miss rate is known to within this fraction "
        "of its value, such as 0.2",
    )
    add_run_arguments(parser)


def run_command(args: argparse.Namespace) -> None:
    swept_values: dict[str, list[object]] = {}
    for name, text in parse_assignments(args.over):
        if name in swept_values:
            raise InputError(f"--over gives {name} twice")
        values = parse_value(text)
        swept_values[name] = values if isinstance(values, list) else [values]
    possible_inputs = [value for values in swept_values.values() for value in values]
    paths = resolve_output_paths(
        args, _OUTPUT_NAMES, [*get_scenario_inputs(args), *possible_inputs]
    )
    over = {
        name: [resolve_field_value(name, value) for value in values]
        for name, values in swept_values.items()
    }
    scenario = build_scenario(args)
    with open_run_options(args) as options:
        result = sweep(scenario, over, precision=args.precision, folder=args.out, **options)
    print(result.table())

    from cfdetect.plots import plot_sweep, save_figure

    _, csv_path, latex_path, figure_path = paths
    backup_paths = write_file_group(
        {
            csv_path: result.save_csv,
            latex_path: result.save_latex,
            figure_path: lambda path: save_figure(plot_sweep(result, linear=args.linear), path),
        }
    )
    print_output_paths(paths, backup_paths)
