"""The `cfdetect` command."""

import argparse
import importlib
import os
import re
import sys
from collections.abc import Sequence
from typing import NoReturn

from cfdetect.atomic import expand_path
from cfdetect.cli.flags import format_arguments
from cfdetect.cli.quiet import silence_tensorflow
from cfdetect.errors import InputError, build_unknown_name_error
from cfdetect.version import __version__

# Each is a module of this package with `add_arguments(parser)` and `run_command(args)`.
COMMANDS = {
    "evaluate": "compare detectors on a scenario, a benchmark or a labelled file",
    "simulate": "write simulated slots to a file",
    "train": "train a model on a scenario",
    "detect": "list the active users in slots or recordings",
    "sweep": "evaluate over one or two scenario fields",
    "tune": "search for a better architecture",
    "export": "write a model as SavedModel, ONNX or LiteRT",
    "plot": "plot stored results",
}
_STATUS_FAILURE, _STATUS_INPUT_ERROR, _STATUS_INTERRUPTED = 1, 2, 130


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command.

    Args:
        argv: The arguments after the program name, by default those of the process.

    Returns:
        The exit status: 0 on success, 2 for invalid input, 130 if interrupted, and otherwise 1.
    """
    # The commands trace models with TensorFlow, whichever backend the user's other work selects.
    os.environ["KERAS_BACKEND"] = "tensorflow"
    try:
        with silence_tensorflow():
            args = parse_command_line(sys.argv[1:] if argv is None else argv)
            args.run(args)
    except InputError as error:
        return _report_error(error.format_message(format_arguments), _STATUS_INPUT_ERROR)
    except OSError as error:
        return _report_error(
            f"{error.filename}: {error.strerror}" if error.filename else str(error), _STATUS_FAILURE
        )
    except MemoryError:
        return _report_error("out of memory: try fewer slots or a smaller network", _STATUS_FAILURE)
    except KeyboardInterrupt:
        return _report_error("interrupted", _STATUS_INTERRUPTED)
    return 0


def parse_command_line(argv: Sequence[str]) -> argparse.Namespace:
    """Parses `argv`. Only the selected command is imported, so help and usage errors are fast."""
    command_name = argv[0] if argv else "-"
    if not command_name.startswith("-") and command_name not in COMMANDS:
        raise build_unknown_name_error("command", command_name, COMMANDS)
    parser = _Parser(
        prog="cfdetect", description="User activity detection for cell-free massive MIMO."
    )
    parser.add_argument("--version", action="version", version=f"cfdetect {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(
            name, help=summary, description=f"{summary[0].upper()}{summary[1:]}."
        )
        if name == command_name:
            module = importlib.import_module(f"cfdetect.cli.{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run_command)
    return parser.parse_args([_expand_home(argument) for argument in argv] or ["--help"])


def _expand_home(argument: str) -> str:
    """Expands `~/` and `~user/`, which a shell leaves in quotes, in `--out=~/a` and after commas.

    Every command then compares its inputs and outputs by the paths that it reads and writes.
    """
    return re.sub(r"(?<![^=,])~[\w.-]*(?=/)", lambda match: str(expand_path(match[0])), argument)


def _report_error(message: str, status: int) -> int:
    print("cfdetect:", *message.splitlines(), file=sys.stderr)
    return status
