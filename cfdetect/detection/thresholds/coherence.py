"""How similar the users' pilots are, which decides how null scores can be generated."""

import math
from typing import NamedTuple

import numpy as np

from cfdetect.detectors.scaling import normalize_pilots
from cfdetect.errors import InputError
from cfdetect.offsets import PilotDictionary

# Two sequences with a higher correlation are the same pilot.
DUPLICATE_CORRELATION = 0.999
_COLUMNS_PER_BLOCK = 256
_MAX_LISTED_USERS = 8
_PRODUCTS_PER_BLOCK = 2**22
# Columns that span the whole window leave only rounding errors.
_MIN_SEPARATION = 1e-3


class NearestPilots(NamedTuple):
    """The most correlated pilot for each of some sequences.

    Attributes:
        user_indices: The user of that pilot, `[sequence]`.
        correlation: The magnitude of the normalised inner product, `[sequence]`.
    """

    user_indices: np.ndarray
    correlation: np.ndarray

    @property
    def separation(self) -> np.ndarray:
        """The fraction of each sequence's energy that is orthogonal to its nearest pilot."""
        return np.maximum(1 - self.correlation**2, 0)

    @property
    def is_duplicate(self) -> np.ndarray:
        """Whether each sequence is that pilot, up to a complex factor."""
        return self.correlation > DUPLICATE_CORRELATION


def find_nearest_pilots(pilots: np.ndarray, sequences: np.ndarray | None = None) -> NearestPilots:
    """Finds the nearest pilot to each sequence or, by default, to each other pilot.

    Args:
        pilots: Unit-norm columns, `[symbol, user]`.
        sequences: Unit-norm columns, `[symbol, sequence]`.
    """
    columns = pilots if sequences is None else sequences
    indices = np.arange(columns.shape[1])
    user_indices, correlation = [], []
    for block in np.array_split(indices, math.ceil(len(indices) / _COLUMNS_PER_BLOCK)):
        magnitude = np.abs(columns[:, block].conj().T @ pilots)
        if sequences is None:
            magnitude[np.arange(len(block)), block] = 0
        user_indices.append(magnitude.argmax(axis=1))
        correlation.append(magnitude.max(axis=1))
    return NearestPilots(np.concatenate(user_indices), np.concatenate(correlation))


def compute_subspace_separation(
    dictionary: PilotDictionary, sequences: np.ndarray | None = None
) -> np.ndarray:
    """Returns the fraction of each sequence's energy outside the nearest user's columns.

    Args:
        dictionary: The users' columns.
        sequences: `[symbol, sequence]`, which are received at the centre of the offset range. By
            default the pilots, each of which is compared with the other users.

    Returns:
        `[sequence]`.
    """
    offset_range = dictionary.offset_range
    received = dictionary.path_model.apply_offsets(
        (dictionary.pilots if sequences is None else sequences).T,
        (offset_range.delay_symbols[0] + offset_range.max_delay_symbols) / 2,
        np.mean(offset_range.frequency_offset_cycles),
    )
    received = normalize_pilots(received.T)[0].T.astype(np.complex64)
    bases = np.linalg.qr(dictionary.columns.transpose(2, 0, 1)).Q
    adjoint = np.concatenate(bases.conj(), axis=1)
    block_count = math.ceil(len(received) * adjoint.shape[1] / _PRODUCTS_PER_BLOCK)
    explained = []
    for block in np.array_split(np.arange(len(received)), block_count):
        products = (received[block] @ adjoint).reshape(len(block), len(bases), -1)
        energy = np.vecdot(products, products).real
        if sequences is None:
            energy[np.arange(len(block)), block] = 0
        explained.append(energy.max(axis=1))
    return np.maximum(1 - np.concatenate(explained), _MIN_SEPARATION)


def group_reused_pilots(pilots: np.ndarray) -> np.ndarray:
    """Returns, for each user, the lowest index of a user with the same pilot, `[user]`."""
    normalized = normalize_pilots(pilots)[0]
    group_indices = np.arange(pilots.shape[1])
    reused = np.flatnonzero(find_nearest_pilots(normalized).is_duplicate)
    while reused.size:
        is_same = np.abs(normalized[:, reused[0]].conj() @ normalized[:, reused])
        is_same = is_same > DUPLICATE_CORRELATION
        group_indices[reused[is_same]], reused = reused[0], reused[~is_same]
    return group_indices


def validate_distinct_pilots(pilots: np.ndarray, detector_name: str) -> None:
    """Raises `InputError` if users share a pilot, which a blind detector cannot resolve."""
    group_indices = group_reused_pilots(pilots)
    reused = np.flatnonzero(np.bincount(group_indices)[group_indices] > 1)
    if reused.size:
        first_group = np.flatnonzero(group_indices == reused[0])
        others = f" ({reused.size} users share pilots in all)" * (reused.size > first_group.size)
        raise InputError(
            f"users {format_users(first_group)} (counting from 0) have the same pilot{others}, so "
            f"detector {detector_name!r} cannot distinguish them: keep one column per distinct "
            "pilot to detect which pilots were sent, or supply the users' gains to an informed "
            "detector such as 'moment-matching'"
        )


def format_users(user_indices: np.ndarray) -> str:
    """Lists the first few indices for an error message."""
    listed = [str(index) for index in user_indices[:_MAX_LISTED_USERS]]
    return ", ".join(listed + ["..."] * (len(user_indices) > _MAX_LISTED_USERS))
