import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import ks_2samp

from cfdetect import InputError, Scenario, Simulator, Slots
from cfdetect.scenario import TYPICAL_FAULTS
from cfdetect.simulation.simulator import STREAMS
from cfdetect.slots import convert_to_real

SMALL = Scenario(num_aps=3, num_antennas=2, num_users=11, pilot_length=5, activity_prob=0.3)


@settings(max_examples=8)
@given(start=st.integers(0, 100), size=st.integers(1, 70))
def test_slot_depends_only_on_index(start, size):
    simulator = Simulator(SMALL, seed=2)
    expected = simulator.draw(start + size)[start:]
    parts = Slots.concatenate(list(simulator.batches(size, 9, start)))
    np.testing.assert_array_equal(parts.y, expected.y)
    np.testing.assert_array_equal(parts.gain, expected.gain)
    symbols, activity = next(iter(simulator.dataset(size, start)))
    np.testing.assert_array_equal(symbols, convert_to_real(expected.y))
    np.testing.assert_array_equal(activity, expected.active)


def test_seeds_and_streams_share_no_slots():
    drawn = [Simulator(SMALL, seed, name).draw(130).y for seed in (0, 1) for name in STREAMS]
    first_samples = np.concatenate(drawn)[:, 0, 0, 0]
    assert len(set(first_samples)) == len(first_samples)


@pytest.mark.parametrize("preset", ["paper", "urban"])
def test_gains_match_numpy_reference(preset):
    rng, count = np.random.default_rng(0), 4000
    side = {"paper": 1000, "urban": 2000}[preset]
    offset = side * np.abs(rng.random((count, 20, 2)) - rng.random((count, 1, 2)))
    shadowing = rng.standard_normal((count, 20))
    if preset == "paper":
        distance = np.linalg.norm(offset, axis=2).clip(1)
        snr_db = 132.01 - (32.4 + 23 * np.log10(distance) + 20 * np.log10(1.9) + 5.9 * shadowing)
        transmit_probability = 1.0
    else:
        distance = np.linalg.norm(np.minimum(offset, side - offset), axis=2).clip(1)
        snr_db = 132.01 - (30.5 + 36.7 * np.log10(distance) + 4 * shadowing)
        transmit_probability = np.mean(snr_db.max(axis=1) >= 6)
        snr_db += 6 - snr_db.max(axis=1, keepdims=True)
    slots = Simulator(Scenario.preset(preset, num_users=10, pilot_length=2)).draw(count)
    actual = np.sort(10 * np.log10(slots.gain[:, :, 0]))
    for rank in (0, 10, 18):
        assert ks_2samp(actual[:, rank], np.sort(snr_db)[:, rank]).pvalue > 1e-3
    assert slots.active.mean() == pytest.approx(0.1 * transmit_probability, abs=0.005)


@pytest.mark.parametrize(
    "fields",
    [{}, {"fixed_site": True}, {"receiver_gain_db": 10, "noise_figure_db": 5, "gain_error_db": 3}],
    ids=str,
)
def test_received_covariance_matches_labels_and_gains(fields):
    slots = Simulator(SMALL.replace(noise_dbm=-85, **fields)).draw(3000)
    gain = slots.gain if slots.true_gain is None else slots.true_gain
    pilots, active_gain = slots.pilots.astype(complex), (gain * slots.active[:, None])[:, :, None]
    covariance = (pilots * active_gain) @ pilots.conj().T + slots.noise_power[
        ..., None, None
    ] * np.eye(5)
    whitened = np.linalg.solve(np.linalg.cholesky(covariance), slots.y).reshape(-1, 10)
    np.testing.assert_allclose(whitened.T @ whitened.conj() / len(whitened), np.eye(10), atol=0.04)


def test_fixed_site_gains_are_constant_across_slots_and_streams():
    site = SMALL.replace(fixed_site=True, receiver_gain_db=10)
    train, test = (Simulator(site, seed, STREAMS[-seed]).draw(70) for seed in (0, 1))
    np.testing.assert_array_equal(np.broadcast_to(train.gain[0], test.gain.shape), test.gain)
    assert (train.active != test.active).any()
    assert (Simulator(site.replace(site_seed=1)).draw(1).gain != train.gain[0]).all()


def test_impairments_do_not_change_other_draws():
    unimpaired, impaired = (Simulator(s).draw(40) for s in (SMALL, SMALL.replace(**TYPICAL_FAULTS)))
    np.testing.assert_array_equal(impaired.active, unimpaired.active)
    amplification = impaired.true_gain / unimpaired.gain
    np.testing.assert_allclose(amplification / amplification[..., :1], 1, rtol=1e-5)


@settings(max_examples=6)
@given(
    aps=st.integers(1, 3),
    users=st.integers(1, 4),
    length=st.integers(2, 5),
    prob=st.sampled_from([0.0, 1.0]),
    impaired=st.booleans(),
    fixed=st.booleans(),
)
def test_extreme_scenarios_give_finite_slots(aps, users, length, prob, impaired, fixed):
    sizes = {"num_aps": aps, "num_users": users, "pilot_length": length}
    scenario = Scenario(activity_prob=prob, fixed_site=fixed, **sizes)
    slots = Simulator(scenario.replace(**TYPICAL_FAULTS if impaired else {})).draw(3)
    assert slots.y.shape == (3, aps, length, 1)
    assert np.isfinite(slots.y).all()
    assert slots.active.mean() == prob


def test_draw_zero_slots():
    assert len(Simulator(SMALL).draw(0)) == 0


def test_invalid_arguments_raise_input_error():
    with pytest.raises(InputError, match="use batches or dataset"):
        Simulator(SMALL).draw(10**9)
    with pytest.raises(InputError, match="did you mean 'test'"):
        Simulator(SMALL, stream="tests")
    with pytest.raises(InputError, match="expected a Scenario"):
        Simulator("paper")


def test_fixed_site_shares_one_direction_per_link_with_antenna_correlation():
    site = Scenario(
        num_aps=4, num_antennas=2, num_users=1, activity_prob=1, noise_dbm=-200, fixed_site=True
    )

    def measure_phase_steps(seed, **fields):
        y = Simulator(site.replace(**fields), seed).draw(70).y[:, :, 0].astype(complex)
        return np.exp(1j * np.angle(y[..., 1] / y[..., 0]))

    line_of_sight = measure_phase_steps(0, rician_k_db=60)
    np.testing.assert_allclose(
        line_of_sight, measure_phase_steps(1, antenna_correlation=1), atol=0.01
    )
    assert np.abs(line_of_sight - line_of_sight[0]).max() < 0.01
    assert np.abs(line_of_sight[0] - line_of_sight[0, 0]).max() > 0.1


def test_jit_compile_gives_same_slots():
    model, seed = Simulator(SMALL).as_model(2), np.array([1, 2])
    with pytest.warns(UserWarning, match="jit_compile=False"):
        model.compile(jit_compile=True)
    np.testing.assert_allclose(model.predict_on_batch(seed)[0], model(seed)[0], atol=0.1)


FORK_SCRIPT = """
import multiprocessing
import numpy as np
import tensorflow as tf
import cfdetect

simulator = cfdetect.Simulator(cfdetect.Scenario(num_aps=2, num_users=3, pilot_length=2))

def draw_slot(matrix_size):
    matrix = np.ones((matrix_size, matrix_size))
    matrix @ matrix  # A large product starts BLAS threads.
    try:
        return len(simulator.draw(1))
    except cfdetect.InputError as error:
        return "spawn" in str(error) and "spawn"

def print_child_result(matrix_size=1):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        print(pool.apply_async(draw_slot, [matrix_size]).get(timeout=120), flush=True)

print_child_result()
tf.ones(2) + 1
print_child_result()
print(draw_slot(1), flush=True)
print_child_result(500)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="forks, and reads /proc")
def test_draw_in_forked_child_raises_once_tensorflow_has_started():
    command = [sys.executable, "-c", FORK_SCRIPT]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    assert output.split() == ["1", "spawn", "1", "spawn"]
