import numpy as np
import pytest

from cfdetect.offsets import PathModel
from cfdetect.scenario import Scenario
from cfdetect.slots import Slots


class SlotFactory:
    """Draws slots with unit noise power in a random geometry, with NumPy alone."""

    def __init__(self, seed=0):
        self.rng = np.random.default_rng(seed)

    def draw_normal(self, *shape):
        return self.rng.normal(0, 0.5**0.5, (*shape, 2)) @ [1, 1j]

    def build_pilots(self, family, length, user_count):
        if family == "gaussian":
            return self.draw_normal(length, user_count)
        cycles = np.outer(np.arange(length), np.arange(user_count)) / max(length, user_count)
        return np.exp(-2j * np.pi * cycles)

    def draw_slots(
        self,
        slot_count,
        family="gaussian",
        length=20,
        user_count=None,
        ap_count=4,
        antenna_count=2,
        activity_prob=0.05,
        snr_db=10,
        is_static=False,
    ):
        user_count = user_count or (100 if family == "gaussian" else length)
        pilots = self.build_pilots(family, length, user_count)
        gain = self.draw_gain(1, ap_count, user_count, snr_db, shadowing_db=4)[0]
        return self.transmit_pilots(
            pilots, gain, slot_count, activity_prob, antenna_count, is_static
        )

    def draw_gain(self, site_count, ap_count, user_count, snr_db, shadowing_db=0):
        """Returns `[site, ap, user]`, with `snr_db` at each user's strongest AP."""
        ap_positions = self.rng.random((site_count, ap_count, 1, 2))
        offsets = ap_positions - self.rng.random((site_count, 1, user_count, 2))
        gain_db = -35 * np.log10(np.linalg.norm(offsets, axis=-1) + 0.03)
        if shadowing_db:
            gain_db += self.rng.normal(0, shadowing_db, gain_db.shape)
        return 10 ** ((gain_db - gain_db.max(axis=1, keepdims=True) + snr_db) / 10)

    def transmit_pilots(
        self, pilots, gain, slot_count, activity_prob, antenna_count=2, is_static=False
    ):
        """Draws activity, Rayleigh fading and noise for `gain [..., ap, user]`."""
        ap_count, user_count = gain.shape[-2:]
        active = self.rng.random((slot_count, user_count)) < activity_prob
        fading_count = 1 if is_static else slot_count
        fading = self.draw_normal(fading_count, ap_count, user_count, antenna_count)
        channel = np.sqrt(gain * active[:, None])[..., None] * fading
        y = pilots @ channel + self.draw_normal(slot_count, ap_count, len(pilots), antenna_count)
        return Slots(y, pilots, active, gain, 1.0, activity_prob)

    def transmit_with_offsets(
        self, pilots, offset_range, slot_count, activity_prob=0.05, snr_db=10, extra_count=0
    ):
        """Eight two-antenna APs, uniform offsets, and a window of `extra_count` more samples."""
        length, user_count = pilots.shape
        shape = (slot_count, user_count)
        gain = self.draw_gain(slot_count, 8, user_count, snr_db)
        active = self.rng.random(shape) < activity_prob
        delays = self.rng.uniform(*offset_range.delay_symbols, shape)
        delays = delays.round() if offset_range.integer_delays else delays
        cycles = self.rng.uniform(*offset_range.frequency_offset_cycles, shape)
        model = PathModel(offset_range.pilot_domain, length, length + extra_count)
        received = model.apply_offsets(pilots.T, delays, cycles).swapaxes(1, 2)
        channel = np.sqrt(gain * active[:, None])[..., None] * self.draw_normal(*gain.shape, 2)
        y = received[:, None] @ channel + self.draw_normal(slot_count, 8, model.window_length, 2)
        offsets = {"delay_symbols": delays, "frequency_offset_cycles": cycles}
        return Slots(y, pilots, active, gain, 1.0, activity_prob, **offsets)

    def add_dc_offset(self, slots, level_db):
        offset = 10 ** (level_db / 20) * self.draw_normal(slots.num_aps, slots.num_antennas)
        return slots.replace(y=slots.y + offset[:, None]), offset


@pytest.fixture
def factory():
    return SlotFactory()


@pytest.fixture(scope="session")
def draw_slots():
    def draw_for_pilots(pilots, slot_count, activity_prob=0.05, snr_db=10, seed=0):
        """Eight two-antenna APs, in a new geometry in each slot."""
        factory = SlotFactory(seed)
        gain = factory.draw_gain(slot_count, 8, pilots.shape[1], snr_db)
        return factory.transmit_pilots(pilots, gain, slot_count, activity_prob)

    return draw_for_pilots


@pytest.fixture(scope="session")
def draw_pilots():
    return lambda length, user_count: SlotFactory(1).draw_normal(length, user_count)


@pytest.fixture(scope="session")
def draw_equal_gain_slots():
    def draw_for_family(
        slot_count, length=16, user_count=60, activity_prob=0.08, snr=30.0, family="gaussian"
    ):
        """Seven two-antenna APs, with the linear `snr` on every link and no side information."""
        scenario = Scenario(num_users=user_count, pilot_length=length, pilot_family=family)
        gain = np.full((7, user_count), snr)
        slots = SlotFactory().transmit_pilots(
            scenario.build_pilot_matrix(), gain, slot_count, activity_prob
        )
        return Slots(slots.y, slots.pilots, slots.active)

    return draw_for_family


@pytest.fixture(scope="session")
def equal_gain_slots(draw_equal_gain_slots):
    return draw_equal_gain_slots(40)


@pytest.fixture(scope="session")
def compute_energy():
    def compute_matched_filter_energy(y, pilots):
        """On unit noise, a gamma variable whose shape is the total number of antennas."""
        outputs = (pilots / np.linalg.norm(pilots, axis=0)).conj().T @ y
        return (np.abs(outputs) ** 2).sum(axis=(1, 3))

    return compute_matched_filter_energy


@pytest.fixture(scope="session")
def draw_offset_slots():
    def draw_for_range(offset_range, pilots=None, extra_samples=0, slot_count=48, snr_db=15):
        """Eight two-antenna APs and about three active users, with offsets uniform in the range."""
        factory = SlotFactory()
        rng, spread = factory.rng, offset_range.delay_spread_symbols
        pilots = factory.draw_normal(24, 60) if pilots is None else pilots
        length, user_count = pilots.shape
        model = PathModel(offset_range.pilot_domain, length, length + extra_samples)
        y = factory.draw_normal(slot_count, 8, model.window_length, 2)
        for slot in y:
            users = rng.choice(user_count, rng.integers(1, 6), replace=False)
            low, high = offset_range.delay_symbols
            if offset_range.integer_delays:
                delays = rng.integers(low, high + 1, len(users))
                excess = np.arange(spread + 1)[:, None, None] + np.zeros((8, 1))
            else:
                delays = rng.uniform(low, high, len(users))
                excess = rng.uniform(0, spread, (1, 8, len(users)))
            frequency_offsets = rng.uniform(*offset_range.frequency_offset_cycles, len(users))
            paths = model.apply_offsets(pilots.T[users], delays + excess, frequency_offsets)
            gain = factory.draw_gain(1, 8, len(users), snr_db) / len(excess)
            channel = np.sqrt(gain)[..., None] * factory.draw_normal(*paths.shape[:3], 2)
            slot += np.einsum("pmkt,pmkn->mtn", paths, channel)
        return Slots(y, pilots)

    return draw_for_range


@pytest.fixture(scope="session")
def zadoff_chu_pilots():
    """Every cyclic shift of one root of length 31."""
    indices = np.subtract.outer(np.arange(31), np.arange(31)) % 31
    return np.exp(-7j * np.pi * indices * (indices + 1) / 31)
