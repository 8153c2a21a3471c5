"""The columns that cover a pilot matrix under a range of offsets."""

import dataclasses
import functools
import math
from typing import NamedTuple

import numpy as np

from cfdetect.errors import InputError
from cfdetect.offsets.offset_range import OffsetRange
from cfdetect.offsets.paths import PathModel
from cfdetect.slots import convert_to_real

MAX_COLUMNS_PER_USER = 96
MAX_COLUMNS = 2**16

# The mean fraction of a path's energy that may lie outside the basis.
_BASIS_LEAKAGE = 1e-3
# The same for the components of a link with a delay spread. Each is another unknown per link.
_COMPONENT_LEAKAGE = 5e-3
# The spacing, in symbols or cycles, at which a continuous range is sampled to find its basis.
_SAMPLING_STEP = 1 / 8
_MIN_SAMPLE_COUNT = 17
# The finest of these spacings of hypotheses is used for which their count times the squared number
# of columns per user, which is the cost of a search, is within the budget.
_HYPOTHESIS_STEPS = (1 / 64, 1 / 32, 1 / 16, 1 / 8, 1 / 6, 1 / 5, 1 / 4, 1 / 3, 1 / 2)
_SEARCH_BUDGET = 2**17
# The columns of a range at least this wide are each concentrated near one offset.
_MIN_LOCALIZED_WIDTH = 2.0


class Hypotheses(NamedTuple):
    """A grid of the offsets that a user may have. The arrays do not depend on the pilots.

    Attributes:
        delay_symbols, frequency_offset_cycles: `[hypothesis]`.
        coefficients: `[hypothesis, column, component]`: the combinations of a user's columns that
            span the signal of one link. There is one component if there is no delay spread.
        component_power: `[component]`, the mean fraction of a link's power in each, falling.
    """

    delay_symbols: np.ndarray
    frequency_offset_cycles: np.ndarray
    coefficients: np.ndarray
    component_power: np.ndarray


@dataclasses.dataclass(frozen=True, eq=False)
class PilotDictionary:
    """For each user, nearly orthogonal columns that span its pilot under every offset in a range.

    The columns are the pilot filtered by the principal components of the range's delay responses,
    times those of its phase ramps: the Slepian sequences (D. Slepian, "Prolate spheroidal wave
    functions, Fourier analysis, and uncertainty V: the discrete case", Bell Syst. Tech. J. 57(5),
    1978). For integer delays they are the delayed pilots themselves.

    Attributes:
        pilots: `[symbol, user]`.
        offset_range: The offsets that the columns cover.
        window_length: The number of received samples per slot.
        hypothesis_steps: The candidate spacings of `hypotheses`, rising, in symbols or cycles.

    Raises:
        InputError: If the range is impossible for these lengths, or the dictionary would have more
            than `MAX_COLUMNS_PER_USER` columns per user or `MAX_COLUMNS` in all.
    """

    pilots: np.ndarray
    offset_range: OffsetRange
    window_length: int
    hypothesis_steps: tuple[float, ...] = dataclasses.field(default=_HYPOTHESIS_STEPS, kw_only=True)

    def __post_init__(self) -> None:
        column_count = self.columns_per_user * self.pilots.shape[1]
        if column_count > MAX_COLUMNS:
            raise InputError(
                f"the range ({self.offset_range.describe()}) needs {self.columns_per_user} columns "
                f"for each of {self.pilots.shape[1]:,} users, and the limit is {MAX_COLUMNS:,}"
            )

    @property
    def path_model(self) -> PathModel:
        """How a path transforms a pilot."""
        return PathModel(self.offset_range.pilot_domain, len(self.pilots), self.window_length)

    @property
    def columns_per_user(self) -> int:
        return len(self.column_power)

    @property
    def column_power(self) -> np.ndarray:
        """The mean fraction of a link's power in each of a user's columns, `[column]`."""
        return _build_basis(self.offset_range, self.path_model).power

    @property
    def hypotheses(self) -> Hypotheses:
        """The grid of offsets, as combinations of each user's columns."""
        return _build_hypotheses(self.offset_range, self.path_model, self.hypothesis_steps)

    @functools.cached_property
    def columns(self) -> np.ndarray:
        """`[symbol, column, user]`, complex64, each with about the energy of the user's pilot."""
        basis = _build_basis(self.offset_range, self.path_model)
        delayed = self.path_model.apply_responses(self.pilots.T, basis.delay_responses[:, None])
        return np.ascontiguousarray(
            (delayed * basis.ramps[:, None]).transpose(2, 0, 1), np.complex64
        )

    def get_model_inputs(self) -> dict[str, np.ndarray]:
        """Returns the dictionary as the float32 inputs of `OffsetUnfolded`, by name."""
        return {
            "columns": convert_to_real(self.columns),
            "coefficients": convert_to_real(self.hypotheses.coefficients),
            "component_power": self.hypotheses.component_power,
        }


def build_dictionary(
    pilots: np.ndarray, offset_range: OffsetRange, window_length: int
) -> PilotDictionary:
    """Returns the `PilotDictionary` for these arguments, reusing it across batches of slots."""
    data = np.ascontiguousarray(pilots, np.complex64).tobytes()
    return _build_cached_dictionary(data, len(pilots), offset_range, window_length)


@functools.lru_cache(maxsize=2)
def _build_cached_dictionary(
    data: bytes, pilot_length: int, offset_range: OffsetRange, window_length: int
) -> PilotDictionary:
    pilots = np.frombuffer(data, np.complex64).reshape(pilot_length, -1)
    return PilotDictionary(pilots, offset_range, window_length)


class _Basis(NamedTuple):
    """For each column, its delay response, its ramp at unit mean power, and its mean power."""

    delay_responses: np.ndarray
    ramps: np.ndarray
    power: np.ndarray


@functools.lru_cache(maxsize=16)
def _build_basis(offset_range: OffsetRange, model: PathModel) -> _Basis:
    low, high = offset_range.delay_symbols[0], offset_range.max_delay_symbols
    _validate_widths(offset_range, model)
    delays = _sample_interval(low, high, offset_range.integer_delays)
    responses = model.compute_delay_responses(delays)
    if offset_range.integer_delays:
        delay_basis, delay_power = responses, np.full(len(delays), 1 / len(delays))
    else:
        delay_basis, delay_power = _compute_principal_components(responses, delays)
    offsets = _sample_interval(*offset_range.frequency_offset_cycles, is_integer=False)
    ramp_basis, ramp_power = _compute_principal_components(model.compute_ramps(offsets), offsets)
    power = np.outer(delay_power, ramp_power)
    order = np.argsort(-power, axis=None, kind="stable")
    kept = np.sort(order[: _count_components(power.ravel()[order], _BASIS_LEAKAGE)])
    if len(kept) > MAX_COLUMNS_PER_USER:
        raise _build_size_error(offset_range, len(kept))
    delay_indices, ramp_indices = np.unravel_index(kept, power.shape)
    ramps = ramp_basis[ramp_indices] * math.sqrt(model.window_length)
    return _Basis(delay_basis[delay_indices], ramps, power.ravel()[kept])


@functools.lru_cache(maxsize=16)
def _build_hypotheses(
    offset_range: OffsetRange, model: PathModel, steps: tuple[float, ...]
) -> Hypotheses:
    basis = _build_basis(offset_range, model)
    for step in steps:
        delays = _sample_interval(*offset_range.delay_symbols, offset_range.integer_delays, step, 3)
        offsets = _sample_interval(*offset_range.frequency_offset_cycles, False, step, 3)
        if len(delays) * len(offsets) * len(basis.power) ** 2 <= _SEARCH_BUDGET:
            break
    excess = _sample_interval(0, offset_range.delay_spread_symbols, offset_range.integer_delays)
    path_weights, power = np.eye(len(excess)), np.ones(len(excess))
    if not offset_range.integer_delays:
        responses = model.compute_delay_responses(offset_range.delay_symbols[0] + excess)
        left, singular_values, _ = np.linalg.svd(responses, full_matrices=False)
        count = _count_components(singular_values**2, _COMPONENT_LEAKAGE)
        path_weights, power = left[:, :count].conj(), singular_values[:count] ** 2
    paths = model.compute_delay_responses(delays[:, None] + excess) @ basis.delay_responses.conj().T
    ramps = model.compute_ramps(offsets) @ basis.ramps.conj().T
    coefficients = np.einsum("dpb,pc,fb->dfbc", paths, path_weights, ramps, optimize=True)
    coefficients /= np.linalg.norm(coefficients, axis=2, keepdims=True)
    return Hypotheses(
        np.repeat(delays, len(offsets)),
        np.tile(offsets, len(delays)),
        coefficients.reshape(-1, *coefficients.shape[2:]).astype(np.complex64),
        (power / power.sum()).astype(np.float32),
    )


def _validate_widths(offset_range: OffsetRange, model: PathModel) -> None:
    """Rejects a range that wraps around, leaves the window, or is far too large."""
    low, high = offset_range.delay_symbols[0], offset_range.max_delay_symbols
    frequency_width = float(np.ptp(offset_range.frequency_offset_cycles))
    length = model.pilot_length
    if frequency_width > length or (model.is_cyclic and high - low > length):
        raise InputError(
            f"the range ({offset_range.describe()}) is wider than the pilot length of {length}, "
            "beyond which offsets repeat"
        )
    if not model.is_cyclic and (low <= -length or high >= model.window_length):
        raise InputError(
            f"delays from {low:g} to {high:g} symbols put a pilot of {length} symbols outside the "
            f"window of {model.window_length}"
        )
    minimum_count = math.floor(max(high - low, 1) * max(frequency_width, 1))
    if minimum_count > MAX_COLUMNS_PER_USER:
        raise _build_size_error(offset_range, minimum_count)


def _build_size_error(offset_range: OffsetRange, column_count: int) -> InputError:
    return InputError(
        f"the range ({offset_range.describe()}) needs at least {column_count:,} columns per user, "
        f"and the limit is {MAX_COLUMNS_PER_USER}: narrow the range"
    )


def _sample_interval(
    low: float,
    high: float,
    is_integer: bool,
    step: float = _SAMPLING_STEP,
    min_count: int = _MIN_SAMPLE_COUNT,
) -> np.ndarray:
    if is_integer or low == high:
        return low + np.arange(round(high - low) + 1.0)
    return np.linspace(low, high, max(math.ceil((high - low) / step) + 1, min_count))


def _count_components(power: np.ndarray, leakage: float) -> int:
    """Returns how many of the falling `power` values hold all but a fraction `leakage`."""
    return int(np.searchsorted(np.cumsum(power), (1 - leakage) * power.sum())) + 1


def _compute_principal_components(
    vectors: np.ndarray, offsets: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns orthonormal rows that span those of `vectors`, and the fraction of power in each.

    Over a wide range of `offsets` the rows are rotated to the eigenvectors of the offset operator,
    so that each is concentrated near one offset and a path excites few of them.
    """
    left, singular_values, basis = np.linalg.svd(vectors, full_matrices=False)
    count = _count_components(singular_values**2, _BASIS_LEAKAGE / 2)
    left, basis = left[:, :count], basis[:count]
    if np.ptp(offsets) >= _MIN_LOCALIZED_WIDTH:
        basis = np.linalg.eigh(left.conj().T * offsets @ left).eigenvectors.conj().T @ basis
    projections = vectors @ basis.conj().T
    power = np.square(np.abs(projections)).sum(axis=0)
    # The first vector fixes each row's phase, which the decomposition leaves arbitrary.
    return basis * np.exp(1j * np.angle(projections[0]))[:, None], power / power.sum()
