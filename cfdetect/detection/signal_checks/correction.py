"""A slot source with its receiver impairments removed."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from cfdetect.detection.signal_checks.dc_offset import estimate_dc_offset
from cfdetect.detection.signal_checks.stuck_outputs import StuckOutputRule, fit_stuck_output_rule
from cfdetect.offsets import OffsetRange
from cfdetect.slots import Slots
from cfdetect.slots.source import SlotSource, sample_slots


@dataclasses.dataclass(frozen=True, eq=False)
class CorrectedSource:
    """A `SlotSource` whose stuck antennas are zeroed and whose DC offset is subtracted.

    Attributes:
        source: The uncorrected slots.
        stuck_output_rule: Selects the outputs to zero.
        dc_offset: `[ap, antenna]`, in the units of `y`. It is 0 where none is significant.
        stuck_antennas: `[ap, antenna]`: whether the antenna was stuck, in a sampled slot in which
            another antenna of its AP was not.
    """

    source: SlotSource
    stuck_output_rule: StuckOutputRule
    dc_offset: np.ndarray
    stuck_antennas: np.ndarray

    def __len__(self) -> int:
        return len(self.source)

    def __getitem__(self, index: slice, /) -> Slots:
        return _correct_slots(self.source[index], self.stuck_output_rule, self.dc_offset)

    def batches(self, size: int) -> Iterator[Slots]:
        """Contiguous ranges of at most `size` corrected slots."""
        for batch in self.source.batches(size):
            yield _correct_slots(batch, self.stuck_output_rule, self.dc_offset)

    def describe_corrections(self, first_index: int = 0) -> list[str]:
        """One line for each kind of correction, with APs and antennas numbered from `first_index`.

        A stuck AP is not listed, because `Slots.ap_outage_mask` reports it in each slot.
        """
        lines = []
        if self.dc_offset.any():
            aps = np.flatnonzero(self.dc_offset.any(axis=1)) + first_index
            lines.append(
                f"Removed a DC offset of magnitude up to {np.abs(self.dc_offset).max():.3g} "
                f"from AP {', '.join(map(str, aps))}"
            )
        if self.stuck_antennas.any():
            indices = np.argwhere(self.stuck_antennas) + first_index
            names = ", ".join(f"antenna {antenna} of AP {ap}" for ap, antenna in indices)
            lines.append(f"Excluded from the slots where its output was constant: {names}")
        return lines


def correct_source(
    source: SlotSource, pilot_check: bool = True, offset_range: OffsetRange | None = None
) -> CorrectedSource:
    """Estimates stuck outputs and DC offsets from a sample, and removes them from every slot.

    The result depends on neither the batch size nor the container. Slots without these
    impairments are returned unchanged, and so is a source that is already corrected.

    Args:
        source: Stored slots.
        pilot_check: If False, a constant component that may be a user's pilot is attributed to
            that user instead of raising an error.
        offset_range: The offsets of the users, who are cancelled to estimate the DC offset.

    Raises:
        InputError: A DC offset cannot be separated from a user's constant pilot.
    """
    if isinstance(source, CorrectedSource):
        return source
    sample = sample_slots(source)
    rule = fit_stuck_output_rule(sample)
    is_stuck = rule.compute_mask(sample.y)
    sample = _correct_slots(sample, rule, np.zeros(is_stuck.shape[1:], np.complex64))
    dc_offset = estimate_dc_offset(sample, pilot_check, offset_range)
    stuck_antennas = np.asarray((is_stuck & ~sample.ap_outage_mask[:, :, None]).any(axis=0))
    return CorrectedSource(source, rule, dc_offset, stuck_antennas)


def _correct_slots(slots: Slots, rule: StuckOutputRule, dc_offset: np.ndarray) -> Slots:
    is_stuck = rule.compute_mask(slots.y)
    if not (is_stuck.any() or dc_offset.any()):
        return slots
    is_in_service = slots.y.any(axis=2) & ~is_stuck
    return slots.replace(y=np.where(is_in_service[:, :, None], slots.y - dc_offset[:, None], 0))
