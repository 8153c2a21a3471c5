"""The command-line syntax of the library's keyword arguments."""

import shlex

from cfdetect.errors import Arguments


def format_flag(keyword: str) -> str:
    """Returns the flag for `keyword`, such as `--gain-unit` for `gain_unit`."""
    return "--" + keyword.replace("_", "-")


def format_arguments(arguments: Arguments) -> str:
    """Returns `arguments` as they are typed in a shell. A tuple repeats its flag."""
    tokens = []
    for keyword, value in arguments.values.items():
        if value is None or isinstance(value, bool):
            tokens.append(format_flag(f"no_{keyword}" if value is False else keyword))
            continue
        for item in value if isinstance(value, tuple) else [value]:
            tokens += [format_flag(keyword), str(item)]
    return shlex.join(tokens)
