"""From received symbols to decisions, with no labels."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cfdetect.atomic import PathLike
from cfdetect.detection.offset_selection import (
    OffsetRangeSpec,
    select_offset_range,
    validate_offset_range,
)
from cfdetect.detection.preparation import prepare_detector, requires_adaptation, validate_detector
from cfdetect.detection.scoring import iterate_scored_batches
from cfdetect.detection.signal_checks import correct_source
from cfdetect.detection.threshold_selection import (
    check_stored_range,
    get_stored_range,
    load_threshold,
    resolve_threshold,
)
from cfdetect.detection.thresholds import Threshold
from cfdetect.detection.user_estimation import UserEstimates, estimate_user_parameters
from cfdetect.detectors.base import Detector
from cfdetect.detectors.registry import DetectorSpec, load_detector
from cfdetect.errors import InputError
from cfdetect.offsets import OffsetRange
from cfdetect.slots import Slots
from cfdetect.slots.source import SlotSource
from cfdetect.validation import validate_false_alarm_rate

DEFAULT_FALSE_ALARM = 1e-3
# With a given threshold and fewer slots, as in live detection, offsets are not estimated. The
# estimate would be inconclusive, and take longer than scoring.
_MIN_OFFSET_CHECK_SLOTS = 8


@dataclasses.dataclass(frozen=True, eq=False)
class Detections:
    """Activity decisions, with their scores and threshold.

    Attributes:
        active: `[slot, user]`, bool: `scores > threshold`.
        scores: `[slot, user]`, the detector's scores minus any `threshold.basis.user_offsets`. They
            are −∞ in a slot where every AP is in outage.
        threshold: A `Threshold`, which can be saved and reused, unless a plain number was given.
        dead: `[slot, ap]`, bool: the APs in outage (all zero, all NaN or constant), which were
            excluded.
        offset_range: The offsets that were searched, or None for synchronous users.
        is_synchronous_assumed: Whether the slots were too few or too weak to estimate the range
            from, so that synchronous users were assumed.
        delay_symbols: `[slot, user]`, the delay of the earliest path. It is NaN where the user was
            not detected, and 0 for a detected user if no range was searched.
        frequency_offset_cycles: `[slot, user]`, in cycles over the pilot, NaN or 0 likewise.
        channel: None unless `estimate_channels` was set. `[slot, ap, user, antenna]`, so that
            `y ≈ pilots @ channel`, and zero where the user was not detected. With an offset range
            it has a last axis over the user's columns in the `PilotDictionary`.
    """

    active: np.ndarray
    scores: np.ndarray
    threshold: float
    dead: np.ndarray
    offset_range: OffsetRange | None
    is_synchronous_assumed: bool
    delay_symbols: np.ndarray
    frequency_offset_cycles: np.ndarray
    channel: np.ndarray | None


def detect(
    y: ArrayLike,
    pilots: ArrayLike,
    false_alarm: float | None = None,
    detector: DetectorSpec = "unfolded",
    *,
    offset_range: OffsetRangeSpec = "auto",
    pilot_domain: str | None = None,
    estimate_channels: bool = False,
    decoys: ArrayLike | None = None,
    threshold: float | PathLike | None = None,
    pilot_check: bool = True,
    progress: bool = False,
    gain: ArrayLike | None = None,
    noise_power: ArrayLike | None = None,
    activity_prob: ArrayLike | None = None,
) -> Detections:
    """Decides which users were active. The result is deterministic.

    DC offsets are subtracted first, and antennas with a constant output are excluded.

    Args:
        y: Received symbols `[slot, ap, symbol, antenna]`, in any unit. More symbols than the
            pilots have mean that the users may be delayed.
        pilots: The pilot matrix `[symbol, user]`, at any scale.
        false_alarm: The fraction of inactive users to declare active, 1e-3 by default.
        detector: Any argument of `load_detector`. The name `"adaptive"` first adapts to `y`.
        offset_range: The delays and frequency offsets to search, or None for synchronous users.
            `"auto"` takes the range of a stored `threshold`, and otherwise estimates it from `y`.
        pilot_domain: `time` or `frequency`, for an estimated range. By default it is inferred.
        estimate_channels: Whether to estimate the detected users' channels.
        decoys: Unassigned pilots `[symbol, sequence]`, for a structured pilot matrix.
        threshold: An earlier result's threshold, the file it was saved to, or a number. A stored
            threshold that no longer gives its rate on these slots is recomputed.
        pilot_check: Whether to reject pilots that do not match a signal well above the noise.
        progress: Whether to show progress bars.
        gain: Large-scale fading coefficients `[slot, ap, user]` in the unit of |y|², for a
            detector that needs them. Side information may omit its leading axes.
        noise_power: `[slot, ap]`, per symbol and antenna, in the unit of |y|².
        activity_prob: `[user]`, the prior probability of activity.

    Returns:
        The decisions for every slot.

    Raises:
        InputError: An argument is invalid, the signal contradicts the pilots or the side
            information, or no threshold with the requested false-alarm rate can be computed.
    """
    slots = Slots(y, pilots, None, gain, noise_power, activity_prob)
    if not len(slots):
        raise InputError("y has no slots")
    pipeline = DetectionPipeline(
        slots,
        load_detector(detector),
        false_alarm,
        adapt=requires_adaptation(detector),
        offset_range=offset_range,
        pilot_domain=pilot_domain,
        decoys=decoys,
        threshold=threshold,
        pilot_check=pilot_check,
        progress=progress,
    )
    batches = list(pipeline.iterate_detections(estimate_channels))
    arrays: dict[str, Any] = {
        name: np.concatenate([getattr(batch, name) for batch in batches])
        for name, value in vars(batches[0]).items()
        if isinstance(value, np.ndarray)
    }
    return dataclasses.replace(batches[0], **arrays)


class DetectionPipeline:
    """A prepared detector and its threshold, applied batch by batch to one slot source.

    Attributes:
        source: The slots, with their receiver impairments removed.
        detector: The detector with the offset range to search, after any adaptation.
        is_synchronous_assumed: As in `Detections`.
        threshold: A `Threshold`, unless a plain number was given.
        is_threshold_recomputed: Whether the given threshold failed verification on these slots.
        detection_count: The number of detections yielded so far.
        outage_counts: `[ap]`, the number of slots yielded so far in which each AP was in outage.
    """

    def __init__(
        self,
        source: SlotSource,
        detector: Detector,
        false_alarm: float | None,
        *,
        adapt: bool,
        offset_range: OffsetRangeSpec = "auto",
        pilot_domain: str | None = None,
        decoys: ArrayLike | None = None,
        threshold: float | PathLike | None = None,
        labelled: SlotSource | None = None,
        pilot_check: bool = True,
        progress: bool = False,
    ) -> None:
        """Selects the offset range, adapts the detector if `adapt` is set, and sets the threshold.

        The threshold is calibrated on `labelled` slots if there are any. The other arguments, and
        the errors, are those of `detect`.
        """
        self._progress = progress
        rate = validate_false_alarm_rate(
            DEFAULT_FALSE_ALARM if false_alarm is None else false_alarm
        )
        network = source[:0]
        validate_detector(detector, network)
        offset_range = validate_offset_range(offset_range, detector, network, pilot_domain)
        if threshold is not None:
            if decoys is not None:
                raise InputError("give either a threshold or decoys to set one with, not both")
            threshold = load_threshold(threshold, detector, network, false_alarm)
        given_threshold = threshold
        select_range = functools.partial(
            select_offset_range,
            source,
            detector,
            pilot_domain=pilot_domain,
            pilot_check=pilot_check,
        )
        is_live = threshold is not None and len(source) < _MIN_OFFSET_CHECK_SLOTS
        if isinstance(threshold, Threshold):
            selection = select_range(get_stored_range(threshold, offset_range))
            can_replace = offset_range == "auto" and detector.can_search_offsets
            is_checked = pilot_check and offset_range is not None and not is_live
            if is_checked and not check_stored_range(threshold, selection, can_replace):
                selection, rate, threshold = select_range("auto"), threshold.basis.false_alarm, None
        elif is_live and offset_range == "auto" and network.window_length == network.pilot_length:
            selection = select_range(None)._replace(is_synchronous_assumed=True)
        else:
            selection = select_range(offset_range)
        self.source, self.is_synchronous_assumed = (
            selection.source,
            selection.is_synchronous_assumed,
        )
        self.detector = detector.with_offset_range(selection.offset_range)
        prepare_detector(
            self.detector,
            selection.sample,
            adapt=adapt,
            pilot_check=pilot_check,
            allow_interference=threshold is not None or labelled is not None,
            progress=progress,
        )
        self.threshold = resolve_threshold(
            self.detector,
            selection.sample,
            len(source),
            rate,
            decoys=decoys,
            threshold=threshold,
            labelled=None
            if labelled is None
            else correct_source(labelled, pilot_check, selection.offset_range),
            progress=progress,
        )
        self.is_threshold_recomputed = given_threshold not in (None, self.threshold)
        self.detection_count = 0
        self.outage_counts = np.zeros(network.num_aps, int)

    def iterate_detections(self, estimate_channels: bool = False) -> Iterator[Detections]:
        """Yields the decisions for consecutive batches of slots, and updates the counts."""
        batches = iterate_scored_batches(self.detector, self.source, "detecting", self._progress)
        for batch, scores in batches:
            if isinstance(self.threshold, Threshold):
                scores = self.threshold.subtract_user_offsets(scores)
            scores = np.where(batch.in_service_mask[:, None], scores, -np.inf)
            active, ap_outage_mask = scores > self.threshold, batch.ap_outage_mask
            self.detection_count += int(active.sum())
            self.outage_counts += ap_outage_mask.sum(axis=0)
            estimates = self._estimate_users(batch, active, estimate_channels)
            yield Detections(
                active=active,
                scores=scores,
                threshold=self.threshold,
                dead=ap_outage_mask,
                offset_range=self.detector.offset_range,
                is_synchronous_assumed=self.is_synchronous_assumed,
                delay_symbols=estimates.delay_symbols,
                frequency_offset_cycles=estimates.frequency_offset_cycles,
                channel=estimates.channel,
            )

    def _estimate_users(
        self, batch: Slots, active: np.ndarray, estimate_channels: bool
    ) -> UserEstimates:
        """Uses only the gains and noise powers that the detector needs, or has adapted to."""
        detector, names = self.detector, ("gain", "noise_power")
        powers = {name: getattr(batch, name) for name in names if name in detector.needs}
        if getattr(detector, "site_is_fixed", False):
            powers = {name: getattr(detector, name) for name in names}
        return estimate_user_parameters(
            Slots(batch.y, batch.pilots),
            active,
            detector.offset_range,
            estimate_channels=estimate_channels,
            **powers,
        )
