"""The `adaptive` detector, and its site profiles."""

import dataclasses
import json
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from cfdetect.atomic import PathLike, atomic_path, expand_path
from cfdetect.detectors.adaptive.inference import (
    SitePrior,
    SlotPosterior,
    build_augmented_filters,
    infer_slot_posterior,
)
from cfdetect.detectors.adaptive.offset_inference import (
    estimate_received_pilots,
    infer_posterior_with_offsets,
)
from cfdetect.detectors.adaptive.site import SiteEstimator
from cfdetect.detectors.base import Detector, select_dictionary
from cfdetect.detectors.kernels.jit import map_slots
from cfdetect.detectors.neural.unfolded import UnfoldedDetector, load_pretrained_detector
from cfdetect.detectors.offset_modes import truncate_window
from cfdetect.detectors.output import DetectorOutput
from cfdetect.detectors.scaling import describe_pilot_mismatch, normalize_pilots
from cfdetect.errors import MALFORMED_FILE_ERRORS, InputError
from cfdetect.offsets import OffsetRange, PilotDictionary
from cfdetect.slots import Slots, validate_pilots
from cfdetect.validation import validate_float, validate_format_version, validate_integer

FORMAT_VERSION = 1

# The site is considered fixed while SiteEstimator.change_rate is below this.
_MAX_CHANGE_RATE = 0.3
_SLOTS_PER_BATCH = 256


@dataclasses.dataclass
class _SiteState:
    """What adaptation changes. The copies that `with_offset_range` returns share one instance."""

    estimator: SiteEstimator | None = None
    pilots: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros((0, 0), np.complex64))
    antenna_count: int = 0
    offset_range: OffsetRange | None = None


class AdaptiveDetector(Detector):
    """Estimates a fixed site's gains, noise powers and activity probabilities for detection.

    Scores are log-odds. They equal those of `unfolded` while `site_is_fixed` is false, and for a
    range with a delay spread, from which no gains are learned. A copy from `with_offset_range`
    shares its estimates with the original, so adapting either adapts both.

    Args:
        forgetting: Fraction by which the weights of earlier observations decay per slot.

    Raises:
        InputError: If `forgetting` is outside the range 0 to 0.5.
    """

    name = "adaptive"

    def __init__(self, forgetting: float = 1e-3) -> None:
        self.forgetting = validate_float("forgetting", forgetting, 0, 0.5)
        self._blind_detector = load_pretrained_detector()
        self._site = _SiteState()

    @property
    def slots_seen(self) -> int:
        """The number of slots used for adaptation, excluding those with every AP in outage."""
        return 0 if self._site.estimator is None else int(self._site.estimator.slots_seen)

    @property
    def site_is_fixed(self) -> bool:
        """Whether the users' gains persist between slots, in which case `score` uses them."""
        return (
            self._site.estimator is not None and self._site.estimator.change_rate < _MAX_CHANGE_RATE
        )

    @property
    def gain(self) -> np.ndarray:
        """Gains `[ap, user]` in the units of `Slots.gain`, NaN for an unobserved link."""
        estimator = self._get_estimator()
        return (
            np.where(estimator.observation_count > 0, estimator.gain, np.nan)
            / normalize_pilots(self._site.pilots)[1]
        )

    @property
    def noise_power(self) -> np.ndarray:
        """Noise powers `[ap]` in the units of `y` squared, NaN for an AP in lasting outage."""
        noise = self._get_estimator().compute_prior().noise
        return np.where(noise > 0, noise, np.nan)

    @property
    def activity_prob(self) -> np.ndarray:
        """Estimated activity probabilities `[user]`."""
        return self._get_estimator().compute_prior().activity_prob

    def adapt(
        self, y: ArrayLike, pilots: ArrayLike, *, offset_range: OffsetRange | None = None
    ) -> None:
        """Updates the estimates from unlabelled slots in order, independently of the batch size.

        Args:
            y: Received signal `[slot, ap, symbol, antenna]`, in the same units in every call.
            pilots: Pilot matrix `[symbol, user]`, the same in every call.
            offset_range: The offsets to search. By default, those of the attribute `offset_range`.

        Raises:
            InputError: If the arrays are invalid, or the pilots or dimensions differ from earlier
                calls.
        """
        slots = Slots(y, pilots)
        self._validate_compatibility(slots)
        offset_range = offset_range or self.offset_range
        if self.offset_mode == "ignore":
            slots, offset_range = truncate_window(slots), None
        dictionary = select_dictionary(slots, offset_range)
        for batch in slots.batches(_SLOTS_PER_BATCH):
            usable_slots = batch[np.flatnonzero(batch.in_service_mask)]
            if not len(usable_slots):
                continue
            if dictionary is not None and dictionary.offset_range.delay_spread_symbols:
                self._initialize_site(slots, offset_range)
                return
            blind_log_odds = self._blind_detector.score_slots(usable_slots, offset_range)
            infer_posterior = _prepare_inference(usable_slots, blind_log_odds, dictionary)
            estimator = self._initialize_site(slots, offset_range)
            for index in range(len(usable_slots)):
                posterior = infer_posterior(index, estimator.compute_prior())
                estimator.update_estimates(posterior, slots.num_antennas, self.forgetting)

    def get_weights(self) -> list[np.ndarray]:
        """Returns the weights of the blind detector."""
        return self._blind_detector.with_offset_range(self.offset_range).get_weights()

    def with_decoys(self, source_users: np.ndarray) -> Detector:
        """Returns the detector for the pilot matrix extended by decoys (unassigned pilots).

        Args:
            source_users: The user whose gains each added column shares, `[decoy]`.
        """
        if not self.site_is_fixed:
            return self._blind_detector.with_offset_range(self.offset_range)
        user_indices = np.concatenate([np.arange(self._site.pilots.shape[1]), source_users])
        return _FixedPriorDetector(
            self._blind_detector, self._get_estimator().compute_prior().select_users(user_indices)
        ).with_offset_range(self.offset_range)

    def save(self, path: PathLike) -> None:
        """Writes a site profile, which `load_detector` reads for detection or further adaptation.

        The profile holds the offset range of the latest adaptation, or else this detector's.

        Args:
            path: Output file, with the extension `.npz`.

        Raises:
            InputError: If the extension differs, or `adapt` has not processed a slot.
        """
        if not str(path).endswith(".npz"):
            raise InputError(f"a site profile requires the file extension .npz, got {path}")
        arrays: dict[str, Any] = self._get_estimator().to_arrays() | {
            "site_format_version": FORMAT_VERSION,
            "forgetting": self.forgetting,
            "pilots": self._site.pilots,
            "num_antennas": self._site.antenna_count,
        }
        if offset_range := self._site.offset_range or self.offset_range:
            arrays["offset_range"] = json.dumps(offset_range.to_dict())
        with atomic_path(path) as temporary_path, temporary_path.open("wb") as file:
            np.savez(file, **arrays)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Returns the detector stored at `path` by `save`.

        Raises:
            InputError: If the file is not a site profile, is damaged or has an unsupported version.
        """
        try:
            with expand_path(path).open("rb") as file, np.lib.npyio.NpzFile(file) as stored:
                validate_format_version(
                    str(path), stored["site_format_version"].item(), FORMAT_VERSION
                )
                detector = cls(stored["forgetting"].item())
                pilots = validate_pilots(stored["pilots"])
                antenna_count = validate_integer("num_antennas", stored["num_antennas"].item())
                estimator = SiteEstimator.from_arrays(stored, pilots.shape[1])
                if "offset_range" in stored:
                    stored_range = json.loads(stored["offset_range"].item())
                    detector.offset_range = OffsetRange.from_dict(stored_range)
        except InputError:
            raise
        except MALFORMED_FILE_ERRORS:
            raise InputError(f"{path} is not a site profile, or is damaged") from None
        detector._site = _SiteState(estimator, pilots, antenna_count, detector.offset_range)
        return detector

    def _score(self, slots: Slots) -> np.ndarray | DetectorOutput:
        self._validate_compatibility(slots)
        return self.with_decoys(np.zeros(0, int))._score(slots)

    def _score_with_offsets(
        self, slots: Slots, dictionary: PilotDictionary
    ) -> np.ndarray | DetectorOutput:
        self._validate_compatibility(slots)
        return self.with_decoys(np.zeros(0, int))._score_with_offsets(slots, dictionary)

    def _initialize_site(self, slots: Slots, offset_range: OffsetRange | None) -> SiteEstimator:
        """Records the network and the range, and returns the estimator, created if necessary."""
        site = self._site
        site.estimator = site.estimator or SiteEstimator.create_empty(
            slots.num_aps, slots.num_users
        )
        site.pilots, site.antenna_count = slots.pilots.copy(), slots.num_antennas
        site.offset_range = offset_range
        return site.estimator

    def _get_estimator(self) -> SiteEstimator:
        if self._site.estimator is None:
            raise InputError("the detector has no site estimates: call adapt(y, pilots) first")
        return self._site.estimator

    def _validate_compatibility(self, slots: Slots) -> None:
        if self._site.estimator is None:
            return
        expected_shape = (len(self._site.estimator.gain), self._site.antenna_count)
        actual_shape = (slots.num_aps, slots.num_antennas)
        mismatch = describe_pilot_mismatch(slots.pilots, self._site.pilots)
        if expected_shape != actual_shape:
            mismatch = "{} APs × {} antennas, not {} × {}".format(*expected_shape, *actual_shape)
        if mismatch:
            raise InputError(
                f"the site profile was estimated with {mismatch}: create a new 'adaptive' detector"
            )


class _FixedPriorDetector(Detector):
    name = "adaptive"

    def __init__(self, blind_detector: UnfoldedDetector, site_prior: SitePrior) -> None:
        self._blind_detector, self._site_prior = blind_detector, site_prior

    def _score(self, slots: Slots) -> np.ndarray:
        return self._refine_log_odds(slots, self._blind_detector._score(slots), None)

    def _score_with_offsets(self, slots: Slots, dictionary: PilotDictionary) -> np.ndarray:
        blind_log_odds = self._blind_detector._score_with_offsets(slots, dictionary)
        if dictionary.offset_range.delay_spread_symbols:
            return blind_log_odds
        batches = (
            slice(start, start + _SLOTS_PER_BATCH)
            for start in range(0, len(slots), _SLOTS_PER_BATCH)
        )
        return np.concatenate(
            [
                self._refine_log_odds(slots[batch], blind_log_odds[batch], dictionary)
                for batch in batches
            ]
        )

    def _refine_log_odds(
        self, slots: Slots, blind_log_odds: np.ndarray, dictionary: PilotDictionary | None
    ) -> np.ndarray:
        infer_posterior = _prepare_inference(
            slots, blind_log_odds, dictionary, self._site_prior.gain
        )

        def score_slot(index: int, in_service: bool) -> np.ndarray:
            if not in_service:
                return np.asarray(blind_log_odds[index])
            return infer_posterior(index, self._site_prior).log_odds

        slot_arrays = [np.arange(len(slots)), slots.in_service_mask]
        return map_slots(score_slot, slot_arrays).astype(np.float32)


def _prepare_inference(
    slots: Slots,
    blind_log_odds: np.ndarray,
    dictionary: PilotDictionary | None,
    gain: np.ndarray | None = None,
) -> Callable[[int, SitePrior], SlotPosterior]:
    """Returns the function from a slot's index and a prior to that slot's posterior."""
    if dictionary is None:
        matched_filters = build_augmented_filters(normalize_pilots(slots.pilots)[0])
        return lambda index, site_prior: infer_slot_posterior(
            slots.y[index].copy(), blind_log_odds[index], matched_filters, site_prior
        )
    received_pilots = estimate_received_pilots(slots.y, blind_log_odds, dictionary, gain)
    return lambda index, site_prior: infer_posterior_with_offsets(
        slots.y[index].copy(), blind_log_odds[index], received_pilots[index], site_prior
    )
