"""Validation of numbers and format versions."""

import json
import numbers
import reprlib

from cfdetect.errors import InputError

_FALSE_ALARM_RANGE = (1e-9, 0.999)


def validate_integer(name: str, value: object, minimum: int = 1, maximum: int = 2**63 - 1) -> int:
    """Returns the argument `name` as an int. An integral float such as 1e4 is accepted.

    Raises:
        InputError: `value` is not an integer in [`minimum`, `maximum`].
    """
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or value % 1 != 0:
        raise InputError(f"{name} must be an integer, not {reprlib.repr(value)}")
    number = int(value)  # type: ignore[call-overload]
    if number < minimum:
        raise InputError(f"{name} must be at least {minimum:,}, not {number:,}")
    if number > maximum:
        raise InputError(f"{name} must be at most {maximum:,}, not {number:,}")
    return number


def validate_float(name: str, value: object, minimum: float, maximum: float) -> float:
    """Returns the argument `name` as a float.

    Raises:
        InputError: `value` is not a real number in [`minimum`, `maximum`].
    """
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise InputError(f"{name} must be a number, not {reprlib.repr(value)}")
    if not minimum <= float(value) <= maximum:
        raise InputError(f"{name} must be between {minimum:g} and {maximum:g}, not {value}")
    return float(value)


def validate_format_version(subject: str, version: object, max_version: int) -> None:
    """Raises `InputError` naming `subject` unless `version` is from 1 to `max_version`."""
    if version not in range(1, max_version + 1):
        raise InputError(
            f"{subject} has format version {version}, and this release reads up to {max_version}: "
            "upgrade cfdetect"
        )


def parse_json_option(text: str) -> object:
    """Parses the value of an option as JSON.

    Raises:
        json.JSONDecodeError: `text` is not JSON.
        InputError: It exceeds the parser's limit on nesting or on digits.
    """
    try:
        return json.loads(text)
    except RecursionError:
        raise InputError(f"the value {text[:20]}... is nested too deeply") from None
    except json.JSONDecodeError:
        raise
    except ValueError:
        raise InputError(f"the value {text[:20]}... has too many digits") from None


def validate_false_alarm_rate(false_alarm: float) -> float:
    """Returns `false_alarm` as a float. Raises `InputError` if it is out of range."""
    return validate_float("false_alarm", false_alarm, *_FALSE_ALARM_RANGE)
