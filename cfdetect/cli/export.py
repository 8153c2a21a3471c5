"""`cfdetect export`."""

import argparse

from cfdetect.cli.file_options import parse_number_or_text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a .keras file, unfolded or cnn")
    parser.add_argument("--format", required=True, choices=("savedmodel", "onnx", "litert"))
    parser.add_argument(
        "--out", required=True, metavar="PATH", help="a file, or a new directory for a SavedModel"
    )
    parser.add_argument(
        "--threshold",
        type=parse_number_or_text,
        help="add an output, active, of the scores above this number or saved threshold",
    )


def run_command(args: argparse.Namespace) -> None:
    from cfdetect.export import export_model

    export_model(args.model, args.out, args.format, args.threshold)
    print(f"Wrote {args.out}")
