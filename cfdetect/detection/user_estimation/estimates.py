"""The entry point: estimates for the detected users of a batch of slots."""

import dataclasses
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import ArrayLike

from cfdetect.detection.user_estimation.channels import estimate_link_channels, project_onto_columns
from cfdetect.detectors.threads import get_thread_count
from cfdetect.errors import InputError
from cfdetect.offsets import OffsetRange, build_dictionary
from cfdetect.offsets.link_model import iterate_equal_count_batches
from cfdetect.offsets.user_offsets import count_elements_per_user, estimate_user_offsets
from cfdetect.slots import Slots


@dataclasses.dataclass(frozen=True, eq=False)
class UserEstimates:
    """The parameters of the detected users.

    Attributes:
        delay_symbols: `[slot, user]`, float32, of the earliest path. NaN where not detected.
        frequency_offset_cycles: `[slot, user]`, float32, in cycles over the pilot. NaN likewise.
        channel: None unless requested. `[slot, ap, user, antenna]`, complex64, so that
            `y ≈ pilots @ channel`, and zero where not detected. With offsets it has a last axis
            over the user's dictionary columns, and
            `y ≈ einsum("tck,smknc->smtn", dictionary.columns, channel)`.
    """

    delay_symbols: np.ndarray
    frequency_offset_cycles: np.ndarray
    channel: np.ndarray | None = None


def estimate_user_parameters(
    slots: Slots,
    active: ArrayLike,
    offset_range: OffsetRange | None = None,
    *,
    estimate_channels: bool = False,
    gain: ArrayLike | None = None,
    noise_power: ArrayLike | None = None,
) -> UserEstimates:
    """Estimates the offsets, and optionally the channels, of the detected users.

    Each slot is processed independently, so any batches give the same result. Offsets are always
    estimated blindly. Channels use the gains and noise powers that are given, as arguments or in
    `slots`, and the others are fitted to each slot. So pass `slots` with only the side information
    that the detector may use, and pass an adapted `adaptive` detector's `gain` and `noise_power`
    attributes as the arguments if its `site_is_fixed` is true.

    Args:
        slots: The received symbols and the pilots.
        active: `[slot, user]`, the detector's decisions.
        offset_range: The range that was searched, which contains the estimates. If it is None or
            synchronous, the detected users' offsets are 0 and nothing is computed for them.
        estimate_channels: Whether to compute `channel`.
        gain: Replaces `slots.gain`, in its units: `[ap, user]` or `[slot, ap, user]`, NaN where
            unknown.
        noise_power: Replaces `slots.noise_power`: `[ap]` or `[slot, ap]`, NaN where unknown.

    Returns:
        The estimates.

    Raises:
        InputError: If a shape does not match `slots`, or the range is impossible for them.
    """
    active = np.asarray(active, bool)
    if active.shape != (len(slots), slots.num_users):
        raise InputError(
            f"active must be [slot, user] of shape {len(slots), slots.num_users}, "
            f"not {active.shape}"
        )
    offset_range = offset_range or OffsetRange()
    dictionary = None
    if not offset_range.is_synchronous or slots.window_length > slots.pilot_length:
        dictionary = build_dictionary(slots.pilots, offset_range, slots.window_length)
    delays = np.where(active, np.float32(0), np.float32(np.nan))
    frequency_offsets = delays.copy()
    if dictionary is None and not estimate_channels:
        return UserEstimates(delays, frequency_offsets)

    link_shape = (len(slots), slots.num_aps, slots.num_users)
    gain = _broadcast_powers("gain", slots.gain if gain is None else gain, link_shape)
    noise_power = _broadcast_powers(
        "noise_power", slots.noise_power if noise_power is None else noise_power, link_shape[:2]
    )
    channel = None
    if estimate_channels:
        column_axis = () if dictionary is None else (dictionary.columns_per_user,)
        channel = np.zeros((*link_shape, slots.num_antennas, *column_axis), np.complex64)
    total_antenna_count = slots.num_aps * slots.num_antennas
    elements_per_user = (
        total_antenna_count * slots.window_length
        if dictionary is None
        else count_elements_per_user(dictionary, total_antenna_count)
    )

    def estimate_batch(batch: tuple[np.ndarray, np.ndarray]) -> None:
        slot_indices, user_indices = batch
        y, rows = slots.y[slot_indices], slot_indices[:, None]
        if dictionary is None:
            waveforms = slots.pilots.T[user_indices, None].astype(complex)
            component_power = np.ones(1)
        else:
            offsets = estimate_user_offsets(y, dictionary, user_indices)
            delays[rows, user_indices] = offsets.delay_symbols
            frequency_offsets[rows, user_indices] = offsets.frequency_offset_cycles
            waveforms, component_power = offsets.waveforms, dictionary.hypotheses.component_power
        if channel is None:
            return
        links = estimate_link_channels(
            y,
            waveforms,
            component_power,
            gain[rows, :, user_indices].swapaxes(1, 2),
            noise_power[slot_indices],
        )
        if dictionary is None:
            links = links[..., 0]
        else:
            links = project_onto_columns(links, waveforms, dictionary.columns.T[user_indices])
        channel[rows, :, user_indices] = links.swapaxes(1, 2)

    with ThreadPoolExecutor(get_thread_count()) as pool:
        list(pool.map(estimate_batch, iterate_equal_count_batches(active, elements_per_user)))
    return UserEstimates(delays, frequency_offsets, channel)


def _broadcast_powers(name: str, powers: ArrayLike | None, shape: tuple[int, ...]) -> np.ndarray:
    """Returns `powers` with `shape`, or NaN if there are none."""
    powers = np.asarray(np.nan if powers is None else powers)
    try:
        return np.broadcast_to(powers, shape)
    except ValueError:
        raise InputError(f"{name} of shape {powers.shape} does not match {shape}") from None
