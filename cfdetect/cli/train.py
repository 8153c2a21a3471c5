"""`cfdetect train`."""

import argparse

from cfdetect.cli.flags import format_flag
from cfdetect.cli.options import add_scenario_arguments, build_scenario, get_explicit_options
from cfdetect.errors import InputError
from cfdetect.scenario import Scenario

_CNN_OPTIONS = (
    "filters",
    "kernel_size",
    "units",
    "activation",
    "batch_norm",
    "input_scaling",
    "mixed_precision",
)
_TRAINING_OPTIONS = (
    "num_slots",
    "batch_size",
    "learning_rate",
    "false_alarm",
    "validation_slots",
    "checkpoint_slots",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_scenario_arguments(parser)
    parser.add_argument(
        "--model",
        choices=list(_TRAINERS),
        default="cnn",
        help="cnn (default) trains from scratch, and unfolded fine-tunes the pretrained weights",
    )
    parser.add_argument(
        "--out",
        required=True,
        metavar="MODEL.keras",
        help="the model, which is also the checkpoint: repeat the command to resume",
    )
    add = parser.add_argument_group("training", "Defaults: for cnn | for unfolded").add_argument
    add("--slots", dest="num_slots", type=float, metavar="N", help="in total (3e6 | 40000)")
    add("--batch-size", type=int, metavar="N", help="slots per step (256 | 4)")
    add("--learning-rate", type=float, metavar="RATE", help="(1e-3 | 3e-4)")
    add("--seed", type=int, default=0, metavar="N", help="of slots and weights (0)")
    add("--checkpoint-slots", type=float, metavar="N", help="between checkpoints (256000 | 8000)")
    add("--validation-slots", type=float, metavar="N", help="at each checkpoint (10000 | 1000)")
    add("--false-alarm", type=float, metavar="RATE", help="for validation (1e-3)")

    add = parser.add_argument_group("the CNN").add_argument
    add(
        "--filters",
        type=parse_layer_widths,
        metavar="A,B",
        help="of the convolutions (default: 128,64,32)",
    )
    add("--kernel-size", type=int, metavar="N", help="(default: 2)")
    add(
        "--units",
        type=parse_layer_widths,
        metavar="A,B",
        help="of the hidden dense layers (default: 500,500)",
    )
    add("--activation", metavar="NAME", help="relu (default), leaky_relu, elu, silu or tanh")
    add("--batch-norm", metavar="LAYOUT", help="authors (default), paper or none")
    add("--input-scaling", metavar="NAME", help="linear (default), log or per-ap")
    add(
        "--float32",
        dest="mixed_precision",
        action="store_const",
        const=False,
        help="do not use bfloat16, even where it is faster",
    )


def parse_layer_widths(text: str) -> list[int]:
    """Parses comma-separated integers."""
    return [int(width) for width in text.split(",") if width]


def run_command(args: argparse.Namespace) -> None:
    scenario = build_scenario(args)
    for name in get_explicit_options(args, _CNN_OPTIONS if args.model != "cnn" else ()):
        flag = format_flag("float32" if name == "mixed_precision" else name)
        raise InputError(f"{flag} is an option of --model cnn")

    from cfdetect.training import create_default_strategy

    with create_default_strategy().scope():
        history = _TRAINERS[args.model](scenario, args)
    print(f"{args.out} was trained for {history[-1]['step']:,} steps on {scenario.describe()}")


def _train_cnn(scenario: Scenario, args: argparse.Namespace) -> list[dict[str, float]]:
    from cfdetect.models import build_cnn
    from cfdetect.training import train_cnn

    model = build_cnn(scenario, args.seed, **get_explicit_options(args, _CNN_OPTIONS))
    return train_cnn(
        model, args.out, seed=args.seed, **get_explicit_options(args, _TRAINING_OPTIONS)
    )


def _train_unfolded(scenario: Scenario, args: argparse.Namespace) -> list[dict[str, float]]:
    from cfdetect.models import load_unfolded
    from cfdetect.training import train_unfolded

    model = load_unfolded(scenario)
    return train_unfolded(
        model, args.out, seed=args.seed, **get_explicit_options(args, _TRAINING_OPTIONS)
    )


_TRAINERS = {"cnn": _train_cnn, "unfolded": _train_unfolded}
