"""Fine synchronization of all radios together, from the strongest users in a sample of slots.

An *event* is one user's transmission in one slot. A least-squares fit of a slot's events gives the
delay m of event q at radio a, with a precision w. The mixed-effects model

    m[q, a] = u[q] + start[a] + drift[a]·slot[q] + error,    u[q] ~ N(0, v)

separates the users' own delays u from the radios' errors, even if each radio receives different
users. Frequency offsets follow the same model without drift. Gauss-Newton iterations solve both.
"""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np
from scipy.linalg import block_diag

from cfdetect.recordings.acquisition import Acquisition
from cfdetect.recordings.radio import Radio
from cfdetect.recordings.waveforms import Waveform

# The sample has the slot with the most energy among the candidates of each stratum.
_SLOT_COUNT, _CANDIDATE_COUNT = 96, 3
_MAX_EVENT_COUNT = 14
_ITERATION_COUNT, _REWEIGHTING_ITERATION_COUNT = 5, 4
_SQUARED_NORMAL_MEDIAN, _TAIL_DEGREES = 0.455, 3
# In chips and in cycles.
_GRID_STEP, _MAX_NEWTON_STEP, _DIFFERENCE_STEP = 0.5, 0.3, 1e-2
_MAX_DICTIONARY_VALUES = 2**24
_VALUES_PER_CHUNK = 2**21
_RIDGE = 1e-3
# A link whose SINR is below this may be noise, and so may an event whose total is below the second.
_MIN_LINK_SINR, _MIN_EVENT_SINR = 3.0, 15.0
_MIN_VARIANCE = 1e-4
_MIN_COINCIDENCE_COUNT = 5
_MIN_PRECISE_EVENT_COUNT, _MIN_EVENT_PRECISION = 5, 200.0
_EDGE_QUANTILE, _EDGE_WIDTH, _MIN_CLUSTER_FRACTION = 0.01, 0.12, 0.1
# Users whose delays span fewer chips than this are synchronous within the estimation error.
_MIN_DELAY_SPAN = 0.35


@dataclasses.dataclass(frozen=True, eq=False)
class Alignment:
    """The outcome of fine synchronization.

    Attributes:
        radios: The radios, with starts at the earliest user and frequencies at the users' mean.
        delay_span: The delay of the latest user, in chips.
        occupied_slots: The sampled slots in which a user is certainly active.
    """

    radios: list[Radio]
    delay_span: float
    occupied_slots: np.ndarray


def align_radios(
    acquisitions: Sequence[Acquisition], waveform: Waveform, pilots: np.ndarray, slot_count: int
) -> Alignment:
    """Refines the timing and frequency of radios whose slots have the same numbering.

    Args:
        acquisitions: The coarse estimates.
        waveform: The waveform of the pilots.
        pilots: `[symbol, user]`.
        slot_count: The number of slots in the recordings.
    """
    aligner = _Aligner(acquisitions, waveform, pilots, slot_count)
    sequences, offsets = aligner.find_events()
    variances = np.array([each.variance for each in acquisitions])
    delay_model = _MixedModel(aligner.regressors, variances)
    frequency_model = _MixedModel(aligner.regressors[:, :1], variances)
    for _ in range(_ITERATION_COUNT):
        steps, precisions, is_reliable = aligner.measure_links(sequences, offsets)
        measurements = offsets[:, :, None] + steps
        delay_errors, delays = delay_model.fit_errors(measurements[0], precisions[0], is_reliable)
        frequency_errors, cycles = frequency_model.fit_errors(
            measurements[1], precisions[1], is_reliable
        )
        offsets = np.stack([delays, cycles])
        aligner.correct_radios(delay_errors, frequency_errors[:, 0])
    is_precise = is_reliable & (precisions[0].sum(axis=1) > _MIN_EVENT_PRECISION)
    earliest, latest = _find_delay_range(offsets[0][is_precise])
    radio_count = len(acquisitions)
    aligner.correct_radios(np.tile([earliest, 0], (radio_count, 1)), np.zeros(radio_count))
    return Alignment(aligner.radios, latest - earliest, aligner.slots[is_reliable.any(axis=1)])


class _Aligner:
    def __init__(
        self,
        acquisitions: Sequence[Acquisition],
        waveform: Waveform,
        pilots: np.ndarray,
        slot_count: int,
    ) -> None:
        self.radios = [each.radio for each in acquisitions]
        self.waveform, self.reference = waveform, waveform.build_reference(pilots)
        self.sequences = (pilots / np.linalg.norm(pilots, axis=0)).T
        extents = [(each.delay_extent, each.frequency_extent) for each in acquisitions]
        self.extents = np.maximum(np.quantile(extents, 0.8, axis=0, method="higher"), _GRID_STEP)
        self.margin = math.ceil(self.extents[0])
        self.half_length = max(slot_count, 2) / 2
        self.slots = self._select_slots(slot_count)
        self.regressors = np.stack([np.ones(len(self.slots)), self.slots / self.half_length - 1], 1)

    def find_events(self) -> tuple[np.ndarray, np.ndarray]:
        """Selects each slot's strongest users, and aligns the radios to the grid of offsets.

        Returns:
            The events' pilots `[slot, event, symbol]` and (delay, cycles) `[2, slot, event]`.
        """
        evidence, offsets, users = self._search_grid()
        shifts = _match_radios(evidence, offsets)
        self.correct_radios(np.stack([shifts[0], np.zeros(len(self.radios))], axis=1), shifts[1])
        offsets = offsets - shifts[:, None, :, None]
        strongest = evidence.argmax(axis=1)[None, :, None]
        offsets = np.take_along_axis(offsets, strongest, axis=2)[:, :, 0]
        event_count = min(max(self.sequences.shape[1] // 3, 1), _MAX_EVENT_COUNT)
        events = np.argsort(-evidence.sum(axis=1), axis=1)[:, :event_count]
        return self.sequences[users[events]], np.take_along_axis(offsets, events[None], axis=2)

    def measure_links(
        self, sequences: np.ndarray, offsets: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Fits the events at each radio.

        Returns:
            The Newton step of (delay, cycles) and its precision, both `[2, slot, radio, event]`,
            and whether each event `[slot, event]` is certainly a transmission.
        """
        y = self._cut_slots(self.slots)
        slot_count, radio_count, antenna_count, length = y.shape
        event_count = sequences.shape[1]
        y = y.reshape(slot_count, -1, length)

        def sum_antennas(values: np.ndarray) -> np.ndarray:
            return values.reshape(slot_count, radio_count, antenna_count, -1).sum(axis=2)

        def build_columns(shift: np.ndarray) -> np.ndarray:
            delays, cycles = offsets + shift[:, None, None]
            return self.waveform.apply_offsets(sequences, delays, cycles, self.margin)

        columns = build_columns(np.zeros(2))
        inverse = np.linalg.inv(columns @ columns.conj().mT + _RIDGE * np.eye(event_count))
        pseudoinverse = columns.conj().mT @ inverse
        channels = y @ pseudoinverse
        residual = y - channels @ columns
        degrees_of_freedom = antenna_count * max(self.sequences.shape[1] - event_count, 1)
        noise_power = sum_antennas(np.abs(residual) ** 2).sum(axis=2, keepdims=True)
        noise_power = np.maximum(noise_power / degrees_of_freedom, np.finfo(np.float32).tiny)
        energy = sum_antennas(np.abs(channels) ** 2)
        sinr = energy / (noise_power * inverse.diagonal(axis1=1, axis2=2).real[:, None])
        excess_sinr = np.maximum(sinr - antenna_count + 1 - _MIN_LINK_SINR * antenna_count**0.5, 0)
        is_reliable = excess_sinr.sum(axis=1) > _MIN_EVENT_SINR + radio_count * 0.2
        steps, precisions = [], []
        for shift in _DIFFERENCE_STEP * np.eye(2):
            slopes = (build_columns(shift) - build_columns(-shift)) / (2 * _DIFFERENCE_STEP)
            slopes -= slopes @ pseudoinverse @ columns
            curvature = energy * np.vecdot(slopes, slopes).real[:, None]
            gradient = sum_antennas((channels.conj() * (residual @ slopes.conj().mT)).real)
            step = gradient / np.where(curvature > 0, curvature, 1)
            steps.append(np.clip(step, -_MAX_NEWTON_STEP, _MAX_NEWTON_STEP))
            precision = 2 * curvature / noise_power * excess_sinr / np.maximum(sinr, 1)
            precisions.append(is_reliable[:, None] * precision / (1 + _MIN_VARIANCE * precision))
        return np.array(steps), np.array(precisions), is_reliable

    def correct_radios(self, delay_errors: np.ndarray, cycle_errors: np.ndarray) -> None:
        """Applies the coefficients `[radio, 2]` of the regressors, and `cycle_errors` `[radio]`."""
        sample_errors = delay_errors * self.reference.samples_per_chip
        self.radios = [
            dataclasses.replace(
                radio,
                start_sample=radio.start_sample + offset - slope,
                period_samples=radio.period_samples + slope / self.half_length,
                frequency_offset=radio.frequency_offset + cycles / self.reference.sample_count,
            )
            for radio, (offset, slope), cycles in zip(
                self.radios, sample_errors, cycle_errors, strict=True
            )
        ]

    def _cut_slots(self, slots: np.ndarray) -> np.ndarray:
        """Returns `[slot, radio, antenna, symbol]`, at a mean power near 1."""
        length = self.sequences.shape[1]
        return np.stack(
            [
                radio.cut_slots(self.waveform, slots, length, self.margin)
                / math.sqrt(radio.levels.power)
                for radio in self.radios
            ],
            axis=1,
        )

    def _select_slots(self, slot_count: int) -> np.ndarray:
        candidate_count = _SLOT_COUNT * _CANDIDATE_COUNT
        candidates = np.arange(slot_count)
        if slot_count <= _SLOT_COUNT:
            return candidates
        if slot_count > candidate_count:
            # Random indices cannot coincide with a periodic pattern in the traffic.
            generator = np.random.default_rng(0)
            candidates = np.sort(generator.choice(slot_count, candidate_count, replace=False))
        log_energy = np.zeros(len(candidates))
        for radio in self.radios:
            starts = np.rint(radio.compute_starts(candidates)).astype(int)
            segments = radio.read_segments(starts, self.reference.sample_count)
            log_energy += np.log1p((np.abs(segments) ** 2).sum(axis=(1, 2)) / radio.levels.power)
        strata = np.array_split(np.arange(len(candidates)), _SLOT_COUNT)
        return candidates[[stratum[log_energy[stratum].argmax()] for stratum in strata]]

    def _search_grid(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Correlates each radio with each pilot at each offset of the grid.

        Returns:
            The log-likelihood ratio `[slot, radio, user]` of the best offset, its (delay, cycles)
            `[2, slot, radio, user]`, and the indices of the users that were searched.
        """
        axes = [np.arange(-extent, extent + _GRID_STEP / 2, _GRID_STEP) for extent in self.extents]
        grid = np.reshape(np.meshgrid(*axes), (2, -1))
        y = self._cut_slots(self.slots).astype(np.complex64)
        antenna_count, length = y.shape[2:]
        user_step = math.ceil(len(self.sequences) * grid.shape[1] * length / _MAX_DICTIONARY_VALUES)
        users = np.arange(0, len(self.sequences), user_step)
        columns = self.waveform.apply_offsets(
            self.sequences[users, None], grid[0], grid[1], self.margin
        )
        dictionary = columns.reshape(-1, length).conj().T.astype(np.complex64)
        vectors = y.reshape(-1, antenna_count, length)
        norms = np.linalg.norm(vectors, axis=(1, 2), keepdims=True)
        vectors /= np.where(norms > 0, norms, 1)
        chunk_size = max(_VALUES_PER_CHUNK // (dictionary.shape[1] * antenna_count), 1)
        best_indices, best_energies = [], []
        for start in range(0, len(vectors), chunk_size):
            outputs = vectors[start : start + chunk_size].reshape(-1, length) @ dictionary
            energy = outputs.real**2 + outputs.imag**2
            energy = energy.reshape(-1, antenna_count, len(users), grid.shape[1]).sum(axis=1)
            best_indices.append(energy.argmax(axis=2))
            best_energies.append(np.take_along_axis(energy, best_indices[-1][..., None], 2)[..., 0])
        shape = (*y.shape[:2], len(users))
        # The generalized log-likelihood ratio of one user in white interference.
        gain = np.maximum(np.concatenate(best_energies).reshape(shape) * self.sequences.shape[1], 1)
        evidence = antenna_count * (gain - 1 - np.log(gain)) - math.log(grid.shape[1]) / 2
        return np.maximum(evidence, 0), grid[:, np.concatenate(best_indices).reshape(shape)], users


def _match_radios(evidence: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Returns each radio's (delay, cycles) error `[2, radio]`, from events that it shares.

    Radios join one at a time. The error is the most frequent difference between a radio's offsets
    and those of the radios that have joined.
    """
    radio_count = evidence.shape[1]
    evidence = np.moveaxis(evidence, 1, 0).reshape(radio_count, -1)
    offsets = np.moveaxis(offsets, 2, 0).reshape(radio_count, 2, -1)
    weights = np.clip(evidence / _MIN_LINK_SINR - 1, 0, 1)
    shifts = np.zeros((radio_count, 2))
    first = int(weights.sum(axis=1).argmax())
    joint_evidence, joint_weights, joint_offsets = evidence[first], weights[first], offsets[first]
    remaining = [index for index in range(radio_count) if index != first]
    while remaining:
        index = remaining.pop(int((weights[remaining] @ joint_weights).argmax()))
        pair_weights = weights[index] * joint_weights
        differences = (offsets[index] - joint_offsets)[:, pair_weights > 0].T
        if len(differences):
            values, inverse = np.unique(differences, axis=0, return_inverse=True)
            counts = np.bincount(inverse, pair_weights[pair_weights > 0])
            is_adjacent = np.abs(values[:, None] - values).max(axis=2) <= _GRID_STEP
            cluster_counts = counts * is_adjacent[(is_adjacent @ counts).argmax()]
            if cluster_counts.sum() >= max(_MIN_COINCIDENCE_COUNT, counts.sum() / 3):
                mean = np.average(values, axis=0, weights=cluster_counts)
                shifts[index] = np.round(mean / _GRID_STEP) * _GRID_STEP
        is_stronger = evidence[index] > joint_evidence
        joint_offsets = np.where(
            is_stronger, offsets[index] - shifts[index, :, None], joint_offsets
        )
        joint_evidence = np.maximum(joint_evidence, evidence[index])
        joint_weights = np.maximum(joint_weights, weights[index])
    return (shifts - np.median(shifts, axis=0)).T


class _MixedModel:
    """The module's model, with the coarse estimates as a prior.

    The timing metric follows a radio's strongest users, so v adds to the prior variance.
    """

    def __init__(self, regressors: np.ndarray, coarse_variances: np.ndarray) -> None:
        """Takes `regressors` `[slot, coefficient]` and `coarse_variances` `[radio]`."""
        self._regressors, self._coarse_variances = regressors, coarse_variances
        self._total_correction = np.zeros((len(coarse_variances), regressors.shape[1]))

    def fit_errors(
        self, measurements: np.ndarray, precisions: np.ndarray, is_reliable: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Alternates generalized least squares with estimates of v.

        Args:
            measurements: m, `[slot, radio, event]`, after correction by all earlier results.
            precisions: w, with the same axes.
            is_reliable: `[slot, event]`: the events from which v is estimated.

        Returns:
            The coefficients `[radio, coefficient]`, and the maximum-likelihood u `[slot, event]`.
        """
        regressors = self._regressors
        total_precision = precisions.sum(axis=1)
        design = np.einsum("sre,sc->serc", precisions, regressors).reshape(total_precision.size, -1)
        normal_matrix = block_diag(
            *np.einsum("sr,sc,sd->rcd", precisions.sum(axis=2), regressors, regressors)
        )
        weighted = precisions * measurements
        right_side = np.einsum("sre,sc->rc", weighted, regressors).ravel()
        # The small constant defines the mean of an event that has no links.
        link_weights = precisions + 1e-9
        error_variance = 1 / link_weights.sum(axis=1)
        event_offsets = np.average(measurements, axis=1, weights=link_weights)
        errors = np.zeros_like(self._total_correction)
        for _ in range(_REWEIGHTING_ITERATION_COUNT if is_reliable.any() else 0):
            squares = event_offsets**2
            excess = (squares / _SQUARED_NORMAL_MEDIAN - error_variance)[is_reliable]
            variance = max(np.median(excess), _MIN_VARIANCE)
            # A Student-t prior on u keeps spurious events from biasing the common offset.
            tail_variance = np.maximum(squares - variance - error_variance, 0) / _TAIL_DEGREES
            event_precision = total_precision + 1 / (variance + tail_variance)
            scaled_design = design / event_precision.reshape(-1, 1)
            prior = np.repeat(1 / (self._coarse_variances + variance), regressors.shape[1])
            errors = np.linalg.solve(
                normal_matrix + np.diag(prior) - scaled_design.T @ design,
                right_side
                - prior * self._total_correction.ravel()
                - scaled_design.T @ weighted.sum(axis=1).ravel(),
            ).reshape(errors.shape)
            corrected = measurements - (regressors @ errors.T)[..., None]
            event_offsets = np.average(corrected, axis=1, weights=link_weights)
        self._total_correction += errors
        return errors, event_offsets


def _find_delay_range(delays: np.ndarray) -> tuple[float, float]:
    """Returns the delays of the earliest and the latest users, or zeros if they are synchronous."""
    if len(delays) < _MIN_PRECISE_EVENT_COUNT:
        return 0.0, 0.0
    edges = np.quantile(delays, (_EDGE_QUANTILE, 1 - _EDGE_QUANTILE), method="nearest")
    for index, edge in enumerate(edges):
        # Where many users share a delay, their median is more accurate than the quantile.
        is_near = np.abs(delays - edge) < _EDGE_WIDTH
        if is_near.mean() > _MIN_CLUSTER_FRACTION:
            edges[index] = np.median(delays[is_near])
    earliest, latest = edges
    return (float(earliest), float(latest)) if latest - earliest > _MIN_DELAY_SPAN else (0.0, 0.0)
