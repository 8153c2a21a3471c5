"""Families of pilot sequences."""

import dataclasses
import math

import numpy as np

from cfdetect.errors import InputError

PILOT_FAMILIES = ("gaussian", "qpsk", "random-phase", "dft", "zadoff-chu")
# Leaves unassigned sequences for threshold calibration.
_DFT_SIZE_PER_USER = 1.1


def compute_default_dft_size(length: int, num_users: int) -> int:
    """Returns the smallest power of two that is at least `length` and 1.1 × `num_users`."""
    return 2 ** math.ceil(math.log2(max(length, _DFT_SIZE_PER_USER * num_users)))


@dataclasses.dataclass(frozen=True)
class PilotFamily:
    """All the sequences of one kind and length, with a mean power of 1 per symbol.

    `dft` is the columns of a `dft_size`-point DFT, restricted to `length` random rows.
    `zadoff-chu` is every root and cyclic shift at the largest prime up to `length`, extended
    cyclically (D. C. Chu, "Polyphase codes with good periodic correlation properties", IEEE
    Transactions on Information Theory 18(4), 1972).
    """

    name: str
    length: int
    dft_size: int

    @property
    def size(self) -> float:
        """The number of sequences that differ by more than a constant factor."""
        if self.length == 1:
            return 1
        if self.name == "qpsk":
            return 4 ** (self.length - 1)
        if self.name == "dft":
            return self.dft_size
        if self.name == "zadoff-chu":
            return self._prime * (self._prime - 1)
        return math.inf

    def validate_capacity(self, num_users: int) -> None:
        """Raises InputError if the family has fewer than `num_users` sequences."""
        if self.name == "dft" and self.dft_size < self.length:
            raise InputError(f"dft_size {self.dft_size} is below pilot_length {self.length}")
        if num_users > self.size:
            raise InputError(
                f"there are only {self.size} distinct {self.name} pilots of length {self.length}, "
                f"too few for {num_users} users: raise "
                + ("dft_size" if self.name == "dft" and self.length > 1 else "pilot_length")
            )

    def generate_sequences(self, count: int, seed: int) -> np.ndarray:
        """Returns up to `count` sequences `[symbol, sequence]`. A larger count only appends."""
        # Unlike Generator's, RandomState's numbers are the same in every release of NumPy.
        rng = np.random.RandomState(seed)
        count = int(min(count, self.size))
        draw_sequences = {
            "gaussian": self._draw_gaussian,
            "qpsk": self._draw_qpsk,
            "random-phase": self._draw_random_phase,
            "dft": self._draw_dft,
            "zadoff-chu": self._draw_zadoff_chu,
        }[self.name]
        return np.ascontiguousarray(draw_sequences(rng, count).T, np.complex64)

    @property
    def _prime(self) -> int:
        return next(n for n in range(self.length, 1, -1) if all(n % d for d in range(2, n)))

    def _draw_gaussian(self, rng: np.random.RandomState, count: int) -> np.ndarray:
        return rng.standard_normal((count, self.length, 2)) @ [1, 1j] / math.sqrt(2)

    def _draw_random_phase(self, rng: np.random.RandomState, count: int) -> np.ndarray:
        return np.exp(2j * np.pi * rng.random_sample((count, self.length)))

    def _draw_qpsk(self, rng: np.random.RandomState, count: int) -> np.ndarray:
        distinct: dict[bytes, np.ndarray] = {}
        while len(distinct) < count:
            phase_indices = rng.randint(4, size=self.length)
            distinct.setdefault(((phase_indices - phase_indices[0]) % 4).tobytes(), phase_indices)
        return np.exp(0.5j * np.pi * (np.array(list(distinct.values())) + 0.5))

    def _draw_dft(self, rng: np.random.RandomState, count: int) -> np.ndarray:
        rows = rng.permutation(self.dft_size)[: self.length]
        # Rows whose gaps share a factor with the size would give two users the same column.
        while self.length > 1 and math.gcd(self.dft_size, *(rows - rows[0])) > 1:
            rows = rng.permutation(self.dft_size)[: self.length]
        columns = rng.permutation(self.dft_size)[:count]
        return np.exp(-2j * np.pi * np.outer(columns, np.sort(rows)) / self.dft_size)

    def _draw_zadoff_chu(self, rng: np.random.RandomState, count: int) -> np.ndarray:
        prime = self._prime if self.length > 1 else 2
        root, shift = np.divmod(rng.permutation(int(self.size))[:count, None], prime)
        n = (np.arange(self.length) + shift) % prime
        return np.exp(-1j * np.pi * (root + 1) * n * (n + prime % 2) / prime)
