"""Inference of the layouts of the received signal and the pilots.

Every layout that the sizes allow is a candidate. The signal excludes candidates, then the shapes of
the side information do. If several remain, a documented layout is the default unless the signal
gives evidence against it. A clear signal must also support the MATLAB layout against its transpose
of slots and APs. Otherwise the error lists the candidates.

y may have more symbols than the pilots if no layout with as many fits, and either its axes are
stated or the delayed pilots match the signal.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import numpy as np

from cfdetect.errors import Arguments
from cfdetect.files import axis_evidence
from cfdetect.files.axis_evidence import Evidence
from cfdetect.files.axis_sample import SignalSample, build_delayed_pilots, subsample_vectors
from cfdetect.files.axis_statistics import Estimate, estimate_pilot_match
from cfdetect.files.formats import Variable
from cfdetect.files.layout import (
    AXES,
    PART_AXIS,
    Layout,
    LayoutError,
    LayoutOption,
    build_ambiguity_error,
    generate_layouts,
    get_shape,
    has_native_name,
    read_arranged,
)
from cfdetect.files.side_layout import list_side_layouts
from cfdetect.offsets.dictionary import MAX_COLUMNS_PER_USER
from cfdetect.slots import SIDE_AXES

_NATIVE_AXES = ",".join(AXES["y"])
_MATLAB_AXES = "symbol,antenna,ap,slot"
_MERGED_AXES = "symbol,ap*antenna,slot"
_PILOT_AXES = ("symbol,user", "user,symbol")
_SPLIT_PILOT_AXES = (
    *("symbol,user*part", "symbol,part*user", "user*part,symbol", "part*user,symbol"),
    *("user,symbol*part", "user,part*symbol", "symbol*part,user", "part*symbol,user"),
)
# An axis this short is an AP's antennas: it cannot be all the antennas of a cell-free network.
_FEW_ANTENNAS = 4
_MAX_AP_COUNT, _MAX_ANTENNA_COUNT = 1024, 256
_SYMMETRY_TOLERANCE = 1e-5
# Bounds on the test of the pilots: vectors × pilot elements, and vectors.
_MATCH_OPERATION_COUNT = 2**23
_MIN_MATCH_VECTORS, _MAX_MATCH_VECTORS = 16, 512
# Offsets weaken the match, so the test that confirms a longer window has a larger budget.
_WINDOW_OPERATION_COUNT = 2**25
# Pilots with one of these mistakes still identify the axes. The pilot check then names the mistake.
_PILOT_TRANSFORMS: tuple[Callable[[np.ndarray], np.ndarray], ...] = (
    np.asarray,
    np.conj,
    np.flipud,
    lambda pilots: pilots[::-1].conj(),
)


class Candidate(NamedTuple):
    """Layouts of y and the pilots, in which y has at least as many symbols."""

    signal: Layout
    pilots: Layout


class _PilotHypothesis(NamedTuple):
    symbol_axis: int
    pilots: Layout


def infer_signal_layout(
    arrays: Mapping[str, Variable], explicit_axes: Mapping[str, str], antennas: int | None
) -> Candidate:
    """Infers the layouts of y and the pilots.

    Args:
        arrays: The variables by role: `y`, `pilots` and any side information.
        explicit_axes: The axes that the user or the file states, by role. They are never overruled.
        antennas: The number of antennas per AP, if it is known.

    Returns:
        The layouts.

    Raises:
        LayoutError: If no layout fits, or the data does not decide between several.
    """
    y, pilots = arrays["y"], arrays["pilots"]
    candidates = _list_candidates(y, pilots, explicit_axes, antennas, range(1))
    try:
        return _select_candidate(arrays, candidates, explicit_axes, antennas)
    except LayoutError:
        is_stated = "y" in explicit_axes
        extra_counts = range(1, max(y.shape) if is_stated else MAX_COLUMNS_PER_USER)
        longer = _list_candidates(y, pilots, explicit_axes, antennas, extra_counts)
        if not longer or _filter_matching(y, pilots, candidates):
            raise
        if candidates or not is_stated:
            longer = _filter_matching(y, pilots, longer)
        if not longer:
            raise
    return _select_candidate(arrays, longer, explicit_axes, antennas)


def _select_candidate(
    arrays: Mapping[str, Variable],
    candidates: list[Candidate],
    explicit_axes: Mapping[str, str],
    antennas: int | None,
) -> Candidate:
    y, pilots = arrays["y"], arrays["pilots"]
    evidence = _weigh_candidates(y, pilots, candidates, "pilots" in explicit_axes)
    if not evidence:
        axes = f"[{explicit_axes['y']}]" if "y" in explicit_axes else "any layout"
        raise LayoutError(
            t"{y} in {axes}{f' with {antennas} antennas' if antennas else ''} does not fit the "
            t"pilots {pilots}: check that they have as many symbols, and give the axes in their "
            t"stored order, as in {Arguments(axes=_MATLAB_AXES)}"
        )
    candidates = [each for each, grade in evidence.items() if grade < Evidence.STRONG]
    for role in filter(arrays.__contains__, SIDE_AXES):
        candidates = [
            each
            for each in candidates
            if list_side_layouts(arrays[role], role, explicit_axes.get(role), *each)
        ] or candidates
    if len(candidates) == 1:
        return candidates[0]
    defaults = _select_defaults(y, pilots, candidates, "y" in explicit_axes, antennas)
    if (
        len(defaults) == 1
        and evidence[defaults[0]] == Evidence.NONE
        and _is_default_supported(y, pilots, defaults[0], candidates)
    ):
        return defaults[0]
    raise _build_candidates_error(y, pilots, sorted(candidates, key=evidence.__getitem__))


def _list_candidates(
    y: Variable,
    pilots: Variable,
    explicit_axes: Mapping[str, str],
    antennas: int | None,
    extra_counts: range,
) -> list[Candidate]:
    """Lists those whose y has one of `extra_counts` more symbols, documented layouts first."""
    shape, pilot_shape = get_shape(y, "y"), get_shape(pilots, "pilots")
    rank = min(len(shape), len(AXES["y"]))
    axis_sets = [_MATLAB_AXES, _MERGED_AXES, _MERGED_AXES.replace("ap*antenna", "antenna*ap")]
    signal_axes = _list_documented_axes(y) + [
        ",".join(order)
        for axis_set in axis_sets
        for order in itertools.permutations(axis_set.split(","), rank)
        if order
    ]
    is_real_table = not pilots.is_complex and len(pilots.shape) == 2
    pilot_axes = [*_PILOT_AXES, *(_SPLIT_PILOT_AXES if is_real_table else ())]
    if "y" in explicit_axes:
        signal_axes = [explicit_axes["y"]]
    if "pilots" in explicit_axes:
        pilot_axes = [explicit_axes["pilots"]]
    else:
        pilot_axes = _drop_symmetric_duplicate(pilots, pilot_axes)
    pilot_layouts = [
        layout
        for layout in _generate_unique_layouts(pilot_shape, pilot_axes)
        if is_real_table or layout[PART_AXIS] == 1
    ]
    candidates = [
        Candidate(signal, pilot_layout)
        for signal in _generate_unique_layouts(shape, signal_axes)
        for pilot_layout in pilot_layouts
        if signal["symbol"] - pilot_layout["symbol"] in extra_counts
        and antennas in (None, signal["antenna"])
    ]
    # A documented layout past the limits stays, so that the error names the limit.
    return [
        each
        for each in candidates
        if (each.signal["ap"] <= _MAX_AP_COUNT and each.signal["antenna"] <= _MAX_ANTENNA_COUNT)
        or (rank == len(AXES["y"]) and each.signal.text in _list_documented_axes(y))
    ] or candidates[:1]


def _list_documented_axes(y: Variable) -> list[str]:
    """MATLAB drops trailing axes of length 1, so a shorter array has a prefix of these axes."""
    rank = len(get_shape(y, "y"))
    may_be_native = rank >= len(AXES["y"]) or (y.matlab and y.name == "y")
    texts = [_NATIVE_AXES, _MATLAB_AXES] if may_be_native else [_MATLAB_AXES]
    return [",".join(text.split(",")[: max(rank, 1)]) for text in texts]


def _drop_symmetric_duplicate(pilots: Variable, pilot_axes: list[str]) -> list[str]:
    shape = get_shape(pilots, "pilots")
    if len(shape) == 2 and shape[0] == shape[1]:
        matrix = read_arranged(pilots, "pilots", next(generate_layouts(shape, _PILOT_AXES[0])))
        if np.allclose(matrix, matrix.T, atol=_SYMMETRY_TOLERANCE * np.abs(matrix).max()):
            return [text for text in pilot_axes if text != _PILOT_AXES[1]]
    return pilot_axes


def _generate_unique_layouts(shape: tuple[int, ...], texts: Iterable[str]) -> list[Layout]:
    return list(dict.fromkeys(each for text in texts for each in generate_layouts(shape, text)))


def _filter_matching(y: Variable, pilots: Variable, candidates: list[Candidate]) -> list[Candidate]:
    """Returns the candidates in which the pilots match the signal significantly."""
    shape = get_shape(y, "y")
    matching = []
    for hypothesis, group in _group_by_hypothesis(candidates, shape).items():
        sample = SignalSample(y, hypothesis.symbol_axis, group[0].signal.find_axis("slot", shape))
        match = _estimate_match(
            sample, _read_scaled_pilots(pilots, group[0]), _WINDOW_OPERATION_COUNT
        )
        if match.z_score > axis_evidence.STRONG_Z:
            matching += group
    return matching


def _group_by_hypothesis(
    candidates: list[Candidate], shape: tuple[int, ...]
) -> dict[_PilotHypothesis, list[Candidate]]:
    groups: dict[_PilotHypothesis, list[Candidate]] = defaultdict(list)
    for candidate in candidates:
        if (symbol_axis := candidate.signal.find_axis("symbol", shape)) is not None:
            groups[_PilotHypothesis(symbol_axis, candidate.pilots)].append(candidate)
    return groups


def _weigh_candidates(
    y: Variable, pilots: Variable, candidates: list[Candidate], has_explicit_pilots: bool
) -> dict[Candidate, Evidence]:
    """Returns the evidence against each candidate, without split pilots that do not match."""
    shape = get_shape(y, "y")
    unsplit = [each for each in candidates if has_explicit_pilots or each.pilots[PART_AXIS] == 1]
    groups = _group_by_hypothesis(candidates, shape)
    if not groups or len(candidates) == len(unsplit) == 1:
        return dict.fromkeys(unsplit, Evidence.NONE)

    samples, matrices = {}, {}
    for hypothesis, (first, *_) in groups.items():
        if hypothesis.symbol_axis not in samples:
            slot_axis = first.signal.find_axis("slot", shape)
            samples[hypothesis.symbol_axis] = SignalSample(y, hypothesis.symbol_axis, slot_axis)
        matrices[hypothesis] = _read_scaled_pilots(pilots, first)
    pilot_evidence = dict.fromkeys(groups, Evidence.NONE)
    if len(groups) > 1 or not unsplit:
        matrices, pilot_evidence = _weigh_pilot_hypotheses(samples, matrices, has_explicit_pilots)

    evidence: dict[Candidate, Evidence] = {}
    for hypothesis, grade in pilot_evidence.items():
        if grade < Evidence.STRONG:
            sample, group = samples[hypothesis.symbol_axis], groups[hypothesis]
            layouts = [candidate.signal for candidate in group]
            signal_evidence = _weigh_signal_layouts(sample, matrices[hypothesis], layouts, shape)
            evidence |= {each: max(grade, signal_evidence[each.signal]) for each in group}
    return evidence


def _read_scaled_pilots(pilots: Variable, candidate: Candidate) -> np.ndarray:
    """In a longer window, each delay of a pilot is a column."""
    matrix = read_arranged(pilots, "pilots", candidate.pilots)
    matrix = build_delayed_pilots(matrix, candidate.signal["symbol"])
    matrix = np.where(np.isfinite(matrix), matrix, 0).astype(np.complex128)
    return (matrix / (np.abs(matrix).max() or 1)).astype(np.complex64)


def _is_default_supported(
    y: Variable, pilots: Variable, default: Candidate, candidates: list[Candidate]
) -> bool:
    """Requires support for the MATLAB layout if another candidate has slots on its AP axis."""
    shape, signal = get_shape(y, "y"), default.signal
    if not _MATLAB_AXES.startswith(signal.text) or signal["ap"] == 1:
        return True
    slot_axes = {each.signal.find_axis("slot", shape) for each in candidates}
    if signal.find_axis("ap", shape) not in slot_axes or signal["slot"] == signal["antenna"] == 1:
        return True
    sample = SignalSample(y, 0, signal.find_axis("slot", shape))
    matrix = _read_scaled_pilots(pilots, default)
    return axis_evidence.supports_default_layout(sample, matrix, signal)


def _weigh_pilot_hypotheses(
    samples: Mapping[int, SignalSample],
    matrices: dict[_PilotHypothesis, np.ndarray],
    has_explicit_pilots: bool,
) -> tuple[dict[_PilotHypothesis, np.ndarray], dict[_PilotHypothesis, Evidence]]:
    """Returns the pilots under the transform that matches, and the evidence per hypothesis."""
    for transform in _PILOT_TRANSFORMS:
        matches = {
            key: _estimate_match(samples[key.symbol_axis], transform(matrix))
            for key, matrix in matrices.items()
        }
        significant = [key for key in matches if matches[key].z_score > axis_evidence.STRONG_Z]
        if significant:
            matrices = {key: transform(matrix) for key, matrix in matrices.items()}
            break
    unsplit = [key for key in matches if has_explicit_pilots or key.pilots[PART_AXIS] == 1]
    if not significant:
        return matrices, dict.fromkeys(unsplit, Evidence.NONE)
    best = max(significant, key=lambda key: matches[key].value)
    evidence = {}
    for key, match in matches.items():
        # A steering vector along the antenna axis can match a DFT pilot as well as symbols do.
        is_rival_axis = key.symbol_axis != best.symbol_axis and key in significant
        grade = axis_evidence.weigh_against_best(match, matches[best])
        if key in unsplit or (best not in unsplit and key in significant):
            evidence[key] = Evidence.NONE if is_rival_axis else grade
        # Unsplit pilots are a default, which any better match of split pilots bars.
        if key in unsplit and best not in unsplit:
            evidence[key] = max(evidence[key], Evidence.WEAK)
    return matrices, evidence


def _estimate_match(
    sample: SignalSample, pilots: np.ndarray, operation_count: int = _MATCH_OPERATION_COUNT
) -> Estimate:
    count = np.clip(operation_count // pilots.size, _MIN_MATCH_VECTORS, _MAX_MATCH_VECTORS)
    vectors = subsample_vectors(sample.get_vectors(), int(count))
    return estimate_pilot_match(vectors.reshape(-1, len(pilots)), pilots)


def _weigh_signal_layouts(
    sample: SignalSample, pilots: np.ndarray, layouts: list[Layout], shape: tuple[int, ...]
) -> dict[Layout, Evidence]:
    by_slot_axis: dict[int | None, list[Layout]] = defaultdict(list)
    for layout in layouts:
        by_slot_axis[layout.find_axis("slot", shape)].append(layout)
    slot_evidence = {}
    if len(by_slot_axis) > 1:
        slot_evidence = axis_evidence.weigh_slot_axes(sample, pilots, shape)
    if all(slot_evidence.get(axis) == Evidence.STRONG for axis in by_slot_axis):
        slot_evidence = dict.fromkeys(by_slot_axis, Evidence.WEAK)
    evidence: dict[Layout, Evidence] = {}
    for slot_axis, group in by_slot_axis.items():
        grade = slot_evidence.get(slot_axis, Evidence.NONE)
        group_evidence = dict.fromkeys(group, Evidence.NONE)
        if grade < Evidence.STRONG and len(group) > 1:
            group_evidence = axis_evidence.weigh_antenna_groups(sample, pilots, group)
        evidence |= {layout: max(grade, group_evidence[layout]) for layout in group}
    return evidence


def _select_defaults(
    y: Variable,
    pilots: Variable,
    candidates: list[Candidate],
    has_explicit_axes: bool,
    antennas: int | None,
) -> list[Candidate]:
    """Returns the candidates that the documented conventions prefer."""
    rank = len(get_shape(y, "y"))
    has_known_antennas = len({each.signal["antenna"] for each in candidates}) == 1
    documented_axes = _list_documented_axes(y)
    merged_axes = ",".join(_MERGED_AXES.split(",")[:rank])

    def is_plausible(signal: Layout) -> bool:
        max_antennas = max(_FEW_ANTENNAS, signal["ap"] if rank >= len(AXES["y"]) else 0)
        return signal.text in documented_axes and rank > 2 and signal["antenna"] <= max_antennas

    def is_documented(signal: Layout) -> bool:
        if signal.text == merged_axes:
            return has_known_antennas
        return (
            is_plausible(signal)
            or signal.text == _NATIVE_AXES
            or (signal.text in documented_axes and (has_known_antennas or antennas is not None))
        )

    preferences: list[Callable[[Candidate], bool]] = [
        lambda each: each.pilots[PART_AXIS] == 1,
        lambda each: has_native_name(y, "y") and each.signal.text == _NATIVE_AXES,
        lambda each: is_plausible(each.signal),
        lambda each: each.pilots["user"] >= each.pilots["symbol"],
        lambda each: has_native_name(pilots, "pilots") and each.pilots.text == _PILOT_AXES[0],
    ]
    defaults = [each for each in candidates if has_explicit_axes or is_documented(each.signal)]
    for is_preferred in preferences:
        defaults = list(filter(is_preferred, defaults)) or defaults
    return defaults


def _build_candidates_error(
    y: Variable, pilots: Variable, candidates: list[Candidate]
) -> LayoutError:
    is_signal_ambiguous = len({each.signal for each in candidates}) > 1
    options = []
    for signal, pilot_layout in candidates:
        axes = [signal.text] if is_signal_ambiguous else []
        if sum(each.signal == signal for each in candidates) > 1:
            axes.append(f"pilots={pilot_layout.text}")
        needs_antennas = is_signal_ambiguous and signal.has_merged_axis
        options.append(LayoutOption(tuple(axes), signal["antenna"] if needs_antennas else None))
    return build_ambiguity_error(y if is_signal_ambiguous else pilots, options)
