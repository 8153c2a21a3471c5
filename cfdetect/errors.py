"""The error that bad input raises, and the data that its message is built from."""

import difflib
import importlib
import json
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from string.templatelib import Template, convert
from types import ModuleType

# What reading a JSON or `.npz` file raises if it is corrupt or has another structure. The JSON
# parser raises RecursionError for deeply nested input.
MALFORMED_FILE_ERRORS = (
    AttributeError,
    EOFError,
    LookupError,
    RecursionError,
    TypeError,
    ValueError,
    zipfile.BadZipFile,
    zlib.error,
)


type ArgumentValue = str | int | tuple[str, ...] | None


class Arguments:
    """Keyword arguments that an error message refers to. `str` gives their Python syntax.

    Attributes:
        values: The value of each keyword, or None where the message names the keyword alone.
        function_name: The function to name instead, if Python has no such keywords.
    """

    def __init__(self, function_name: str | None = None, /, **values: ArgumentValue) -> None:
        self.function_name = function_name
        self.values = values

    def __str__(self) -> str:
        return self.function_name or ", ".join(map(self._format_keyword, self.values))

    def _format_keyword(self, name: str) -> str:
        value = self.values[name]
        if value is None:
            return f"`{name}`"
        literal = value if isinstance(value, int) else json.dumps(value, ensure_ascii=False)
        return f"{name}={literal}"


class InputError(ValueError):
    """Invalid user input. The message is one line: `reason: remedy`, or the reason alone.

    In a template string (`t"..."`), interpolated `Arguments` stay data, as do those of an
    interpolated `InputError`, so that the command line can print them in its own syntax.

    Attributes:
        reason: The cause of the error.
        remedy: How to correct the input, or None.
    """

    def __init__(self, message: str | Template, *, remedy: str | Template | None = None) -> None:
        self._parts = list(_flatten_message(message))
        self.reason = self.format_message(str)
        self.remedy = None
        if remedy is not None:
            remedy_parts = list(_flatten_message(remedy))
            self.remedy = "".join(map(str, remedy_parts))
            self._parts += [": ", *remedy_parts]
        # Unpickling calls the class with `args`, then restores the attributes.
        super().__init__(self.format_message(str))

    def format_message(self, format_arguments: Callable[[Arguments], str]) -> str:
        """Returns the message, with `format_arguments` applied to the arguments that it names."""
        return "".join(
            format_arguments(part) if isinstance(part, Arguments) else part for part in self._parts
        )


def join_alternatives(alternatives: Iterable[object], separator: str = " or ") -> Template:
    """Joins parts of a message like `str.join`, but keeps any `Arguments` as data."""
    first, *others = alternatives
    return sum((t"{separator}{other}" for other in others), t"{first}")


def build_unknown_name_error(
    kind: str | Template, name: object, choices: Iterable[str]
) -> InputError:
    """Builds the error for a misspelt `name`, with the nearest of `choices` or else all of them."""
    valid_names = list(choices)
    matches = difflib.get_close_matches(str(name).lower(), valid_names, n=1)
    hint = f"did you mean {matches[0]!r}?" if matches else f"choose from {', '.join(valid_names)}"
    return InputError(t"unknown {kind} {name!r}", remedy=hint)


def import_extra(module: str, extra: str) -> ModuleType:
    """Imports an optional dependency, or names the command that installs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(
            f'{error.name} is not installed: run `pip install ".[{extra}]"` in a clone of cfdetect'
        ) from None


def _flatten_message(message: str | Template) -> Iterator[str | Arguments]:
    for item in [message] if isinstance(message, str) else message:
        if isinstance(item, str):
            yield item
        elif isinstance(item.value, Arguments):
            yield item.value
        elif isinstance(item.value, InputError):
            yield from item.value._parts
        elif isinstance(item.value, Template):
            yield from _flatten_message(item.value)
        else:
            yield format(convert(item.value, item.conversion), item.format_spec)
