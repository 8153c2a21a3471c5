"""The training-free detectors against reference implementations, closed forms and NumPy."""

from pathlib import Path

import numpy as np
import pytest
from scipy.special import expit, logit

from cfdetect.detectors import load_detector
from cfdetect.detectors.classical.clustered import _maximize_likelihood
from cfdetect.slots import Slots


@pytest.fixture(scope="module")
def reference_data():
    return dict(np.load(Path(__file__).parents[2] / "data" / "urban_peers.npz"))


def compute_scores(name, slots):
    return load_detector(name).score_slots(slots)


def build_reference_slots(reference_data):
    return Slots(
        reference_data["y"],
        reference_data["pilots"],
        reference_data["active"],
        reference_data["gain"],
        1.0,
        0.1,
    )


def build_covariance(pilots, power, noise):
    pilots = pilots.astype(complex)
    return (pilots * power) @ pilots.conj().T + noise * np.eye(len(pilots))


def compute_direct_llr(slot, posterior_prob):
    """Returns log-likelihood ratios `[user]` from two full Gaussian densities per user and AP."""
    llr = np.zeros(slot.num_users)
    for ap, user, is_active in np.ndindex(slot.num_aps, slot.num_users, 2):
        power = slot.gain[0, ap] * np.where(
            np.arange(slot.num_users) == user, is_active, posterior_prob
        )
        q, y = build_covariance(slot.pilots, power, slot.noise_power[0, ap]), slot.y[0, ap]
        cost = slot.num_antennas * np.linalg.slogdet(q)[1] + np.vdot(y, np.linalg.solve(q, y)).real
        llr[user] += -cost if is_active else cost
    return llr


@pytest.mark.parametrize("name", ["amp", "distributed-amp"])
def test_amp_matches_reference_implementation(reference_data, name):
    actual = expit(compute_scores(name, build_reference_slots(reference_data)))
    np.testing.assert_allclose(actual, reference_data[name.replace("-", "_")], atol=1e-3)


def test_clustered_matches_reference_implementation(reference_data):
    actual = compute_scores("clustered", build_reference_slots(reference_data))
    assert np.sqrt(np.mean((actual - reference_data["clustered"]) ** 2)) < 0.01
    assert len(np.unique(actual)) == actual.size


def test_clustered_step_finds_global_minimum():
    rng = np.random.default_rng(0)
    levels = np.append(0, np.geomspace(1e-7, 1e5, 4000))
    for v, r in 10 ** rng.uniform(-4, 3, (200, 2, 3)):
        total = v + np.append(levels, max(_maximize_likelihood(v, r), 0))[:, None]
        cost = (np.log(total) + r / total).sum(axis=1)
        assert cost[-1] <= cost.min() + 1e-6


@pytest.mark.parametrize("antennas", [1, 3, 9])
def test_distributed_amp_equals_sum_of_single_ap_amp(draw_slots, antennas):
    slots = draw_slots(num_aps=11, num_antennas=antennas)
    single_ap_slots = (
        Slots(slots.y[:, [ap_index]], slots.pilots, None, slots.gain[:, [ap_index]], 1, 0.1)
        for ap_index in range(11)
    )
    expected = sum(compute_scores("amp", ap) for ap in single_ap_slots)
    np.testing.assert_allclose(compute_scores("distributed-amp", slots), expected, rtol=1e-4)


def test_genie_equals_exact_llr_with_true_gains(draw_slots):
    slot = draw_slots(num_slots=1, num_aps=3).replace(noise_power=[0.5, 1, 3])
    perturbed_slot = slot.replace(
        gain=7, noise_power=9, true_gain=slot.gain, true_noise_power=slot.noise_power
    )
    np.testing.assert_allclose(
        compute_scores("genie", perturbed_slot)[0], compute_direct_llr(slot, slot.active[0]), 1e-5
    )


def test_moment_matching_matches_direct_computation(draw_slots):
    prob = np.append([0, 1], np.linspace(0.05, 0.5, 11))
    slot = draw_slots(1, num_aps=3, pilot_length=7, num_users=13, activity_prob=prob).replace(
        noise_power=[0.5, 1, 3]
    )
    posterior_prob = prob
    for _ in range(20):
        llr = compute_direct_llr(slot, posterior_prob)
        posterior_prob = (posterior_prob + expit(llr + logit(prob))) / 2
    np.testing.assert_allclose(
        compute_scores("moment-matching", slot)[0], llr, rtol=1e-2, atol=1e-2
    )


@pytest.mark.parametrize(("aps", "prob"), [(4, 0.1), (20, 0.1), (20, 1.0)])
def test_pooled_matches_direct_computation(draw_slots, aps, prob):
    slot = draw_slots(num_slots=1, num_aps=aps, num_users=150, activity_prob=prob)
    y = np.hstack([ap / np.sqrt(np.mean(np.abs(ap) ** 2)) for ap in slot.y[0]])
    pilots = slot.pilots / np.sqrt(np.mean(np.abs(slot.pilots) ** 2, axis=0))
    power = np.full(150, 1 / 150)
    for _ in range(10):
        filters = np.linalg.solve(build_covariance(pilots, power, 1e-3), pilots).conj().T
        power *= np.mean(np.abs(filters @ y) ** 2, axis=1) / np.diag(filters @ pilots).real
    np.testing.assert_allclose(compute_scores("pooled", slot)[0], power, rtol=1e-2, atol=1e-4)


@pytest.fixture
def orthogonal_slots(draw_slots):
    """Slots with orthogonal pilots, and each link's projection energy [slot, ap, user]."""
    pilots = np.fft.fft(np.eye(11))[:, :9]
    slots = draw_slots(
        num_aps=4,
        pilot_length=11,
        num_antennas=3,
        num_users=9,
        activity_prob=0.3,
        pilots=pilots,
        noise_power=2.0,
    )
    return slots, np.mean(np.abs(pilots.conj().T @ slots.y) ** 2, axis=-1) / 11


def test_covariance_matches_closed_form_for_orthogonal_pilots(orthogonal_slots):
    slots, energy = orthogonal_slots
    snr = (energy / 2.0 - 1) / 11
    max_snr, summed_snr = snr.max(axis=1), snr.clip(min=0).sum(axis=1)
    np.testing.assert_allclose(compute_scores("covariance", slots), max_snr, rtol=1e-4)
    expected = np.where(max_snr > 0, summed_snr, max_snr)
    np.testing.assert_allclose(compute_scores("covariance,fusion=sum", slots), expected, rtol=1e-4)


def test_covariance_converges_to_stationary_point(draw_slots):
    slot = draw_slots(num_slots=1, num_aps=1, num_antennas=5, activity_prob=0.3)
    pilots = slot.pilots / np.sqrt(np.mean(np.abs(slot.pilots) ** 2, axis=0))
    power = compute_scores("covariance,sweeps=200", slot)[0].clip(min=0)
    filters = np.linalg.solve(build_covariance(pilots, power, 1), pilots).conj().T
    gradient_ratio = (
        np.mean(np.abs(filters @ slot.y[0, 0]) ** 2, axis=1) / np.diag(filters @ pilots).real
    )
    np.testing.assert_allclose(gradient_ratio[power > 0], 1, atol=5e-3)
    assert gradient_ratio[power == 0].max() < 1.005


def test_correlation_equals_summed_projection_energy(orthogonal_slots):
    slots, energy = orthogonal_slots
    power = np.mean(np.abs(slots.y) ** 2, axis=(2, 3))[..., None]
    np.testing.assert_allclose(
        compute_scores("correlation", slots), 3 * (energy / power).sum(axis=1), 1e-5
    )


def test_somp_agrees_with_repeated_least_squares(draw_slots):
    slot = draw_slots(num_slots=1, activity_prob=0.3)
    y = np.hstack([ap / np.linalg.norm(ap) for ap in slot.y[0].astype(complex)])
    pilots = slot.pilots / np.linalg.norm(slot.pilots.astype(complex), axis=0)

    def compute_residual(users):
        selected_pilots = pilots[:, sorted(users)]
        return y - selected_pilots @ np.linalg.pinv(selected_pilots) @ y

    support = set()
    for _ in range(8):
        support.add(np.linalg.norm(pilots.conj().T @ compute_residual(support), axis=1).argmax())
    residual_energy = [
        np.linalg.norm(compute_residual(support ^ {user})) ** 2 for user in range(slot.num_users)
    ]
    expected = np.abs(residual_energy / np.linalg.norm(compute_residual(support)) ** 2 - 1)
    np.testing.assert_allclose(compute_scores("somp,picks=8", slot)[0], expected, rtol=1e-6)


@pytest.mark.parametrize("name", ["amp", "distributed-amp", "moment-matching", "genie"])
def test_zero_gain_user_has_zero_llr(draw_slots, name):
    slots = draw_slots()
    assert not compute_scores(name, slots.replace(gain=slots.gain * (np.arange(37) != 5)))[
        :, 5
    ].any()


@pytest.mark.parametrize("name", ["covariance", "clustered", "moment-matching", "genie"])
def test_weak_users_are_detected_at_120_db_near_far_ratio(draw_slots, name):
    strong_user_mask = np.arange(37) == 0
    slots = draw_slots(
        gain=np.where(strong_user_mask, 1e12, 1.0), active=draw_slots().active | strong_user_mask
    )
    scores = compute_scores(name, slots)
    assert scores[slots.active].min() > scores[~slots.active].max()
