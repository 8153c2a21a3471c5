"""The selection and labelling of an evaluation's detectors."""

import itertools
import re
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from cfdetect.detectors import DETECTOR_NAMES, Detector, load_detector
from cfdetect.detectors.protocols import SupportsAdaptation
from cfdetect.errors import InputError, build_unknown_name_error

DEFAULT_DETECTORS = ("unfolded", "pooled", "covariance", "cnn", "correlation")


class DetectorSelection(NamedTuple):
    """The spec and the loaded detector by label, and the reason for each skipped detector."""

    specs: dict[str, object]
    detectors: dict[str, Detector]
    skipped_detectors: dict[str, str]


def select_detectors(
    detector_specs: object, score_samples: Callable[[Detector], object], can_adapt: bool = True
) -> DetectorSelection:
    """Loads the detectors and runs each on sample slots, so that errors are raised early.

    Args:
        detector_specs: The `detectors` argument of `evaluate`.
        score_samples: Runs a detector on the sample slots.
        can_adapt: Whether there are enough slots for adaptation.

    Returns:
        The selection. A detector from `"all"` or the defaults is skipped if it cannot run.

    Raises:
        InputError: If an explicitly named detector cannot run, or none remains.
    """
    selection, requests = DetectorSelection({}, {}, {}), _parse_requests(detector_specs)
    # Loading takes seconds, so names are validated first.
    for _, spec, _ in requests:
        if isinstance(spec, str) and re.fullmatch(r"[\w-]+", spec) and spec not in DETECTOR_NAMES:
            raise build_unknown_name_error("detector", spec, [*DETECTOR_NAMES, "all"])
    for label, spec, is_optional in requests:
        try:
            detector = load_detector(spec)
            if isinstance(detector, SupportsAdaptation) and not can_adapt:
                raise InputError(
                    f"detector {detector.name!r} would leave no slots to test on after adapting",
                    remedy="lower adapt_slots",
                )
            score_samples(detector)
        except InputError as error:
            if not is_optional:
                raise
            selection.skipped_detectors[str(spec)] = error.reason
            continue
        name = label or detector.name
        labels = itertools.chain([name], (f"{name} ({n})" for n in itertools.count(2)))
        label = next(text for text in labels if text not in selection.specs)
        selection.specs[label], selection.detectors[label] = spec, detector
    if not selection.detectors:
        raise InputError("there is no detector to run: name at least one, such as 'pooled'")
    return selection


def _parse_requests(detector_specs: object) -> list[tuple[str | None, object, bool]]:
    """Returns each detector's explicit label or None, its spec, and whether it is optional."""
    if detector_specs is None:
        return [(None, name, True) for name in DEFAULT_DETECTORS]
    if isinstance(detector_specs, Mapping):
        return [(str(label), spec, False) for label, spec in detector_specs.items()]
    specs = (
        list(detector_specs)
        if isinstance(detector_specs, Iterable) and not isinstance(detector_specs, str)
        else [detector_specs]
    )
    explicit_requests = [(None, spec, False) for spec in specs if spec != "all"]
    return [
        *((None, name, True) for name in DETECTOR_NAMES if "all" in specs and name not in specs),
        *explicit_requests,
    ]
