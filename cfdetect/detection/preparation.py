"""Checks and adaptation that precede a detector's decisions."""

from cfdetect.detection.signal_checks import check_pilot_fit, check_side_information
from cfdetect.detection.thresholds.coherence import validate_distinct_pilots
from cfdetect.detectors.base import Detector
from cfdetect.detectors.protocols import SupportsAdaptation
from cfdetect.errors import InputError
from cfdetect.offsets import OffsetRange
from cfdetect.progress import create_progress_bar
from cfdetect.slots import Slots
from cfdetect.slots.source import compute_batch_size


def requires_adaptation(spec: object) -> bool:
    """Tests whether `spec` names a new detector, and is not an object or a saved site profile."""
    return isinstance(spec, str) and not spec.endswith(".npz")


def validate_detector(detector: Detector, network: Slots) -> None:
    """Checks that `detector` can run without labels on `network`, an empty range of the slots.

    Raises:
        InputError: It needs labels or missing side information, or is blind and users have
            identical pilots.
    """
    if "active" in detector.needs:
        raise InputError(f"{detector.name!r} needs the labels, so it can only be evaluated")
    detector.score_slots(network, OffsetRange())
    if "gain" not in detector.needs:
        validate_distinct_pilots(network.pilots, detector.name)


def prepare_detector(
    detector: Detector,
    sample: Slots,
    *,
    adapt: bool,
    pilot_check: bool,
    allow_interference: bool,
    progress: bool,
) -> None:
    """Checks the pilots and side information against the signal, then adapts `detector` to it.

    Args:
        detector: The detector with its offset range. Adaptation modifies it.
        sample: Slots from `sample_slots`.
        adapt: Whether to adapt a detector that supports it.
        pilot_check: Whether to test that the pilots match the signal.
        allow_interference: Whether that test tolerates a dominant low-rank interferer.
        progress: Whether to show a progress bar.

    Raises:
        InputError: The signal contradicts the pilots or the side information.
    """
    if pilot_check:
        check_pilot_fit(sample, allow_interference, offset_range=detector.offset_range)
    check_side_information(sample, detector.needs, detector.offset_range)
    if adapt and isinstance(detector, SupportsAdaptation):
        with create_progress_bar("adapting to the site", len(sample), "slot", progress) as bar:
            for batch in sample.batches(compute_batch_size(sample)):
                detector.adapt(batch.y, batch.pilots)
                bar.update(len(batch))
