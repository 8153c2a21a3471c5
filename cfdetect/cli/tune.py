"""`cfdetect tune`."""

import argparse
from typing import Any

from cfdetect.cli.options import add_scenario_arguments, build_scenario, get_explicit_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_scenario_arguments(parser)
    add = parser.add_argument
    add("--model", choices=("cnn", "unfolded"), help="what to search (default: cnn)")
    add("--trials", dest="num_trials", type=int, metavar="N", help="in total (default: 30)")
    add(
        "--slots",
        dest="num_slots",
        type=float,
        metavar="N",
        help="per trial (default: 1e6 for cnn, 8000 for unfolded)",
    )
    add("--false-alarm", type=float, metavar="RATE", help="of the objective (default: 1e-3)")
    add("--validation-slots", type=float, metavar="N", help="(default: 10000, or 1000)")
    add("--seed", type=int, metavar="N", help="(default: 0)")
    add(
        "--out",
        default="runs/tune",
        metavar="DIR",
        help="for the state and the models: repeat the command to resume (default: runs/tune)",
    )


def get_search_options(args: argparse.Namespace) -> dict[str, Any]:
    """Returns the keyword arguments of `tune` that were given."""
    names = ("model", "num_trials", "num_slots", "false_alarm", "validation_slots", "seed")
    return get_explicit_options(args, names)


def run_command(args: argparse.Namespace) -> None:
    scenario = build_scenario(args)

    from cfdetect.tuning import tune

    if search_result := tune(scenario, args.out, **get_search_options(args)):
        print(search_result.format_table())
        print(
            f"Wrote {search_result.best}, and {search_result.baseline} from the same training slots"
        )
