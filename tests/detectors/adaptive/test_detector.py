import copy

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from matplotlib.image import imread

from cfdetect import InputError, detect, load_detector
from cfdetect.cli.main import main
from cfdetect.detection.thresholds.null_scores import compute_threshold
from cfdetect.files import save_slots

AP_COUNT, USER_COUNT = 8, 60
USER_SUBSET = np.arange(USER_COUNT) < 6


def generate_site_parameters():
    rng = np.random.default_rng(1)
    pilots = rng.standard_normal((10, USER_COUNT, 2)) @ [1, 1j] / np.sqrt(2)
    return pilots, *10 ** rng.uniform(-0.5, 2.5, (2, AP_COUNT, USER_COUNT))


PILOTS, GAIN, OTHER_SITE_GAIN = generate_site_parameters()


@pytest.fixture(scope="module")
def draw_site_slots(draw_slots):
    def draw_with_site_gains(slot_count, seed, gain=GAIN, prob=0.13, **overrides):
        return draw_slots(
            slot_count,
            AP_COUNT,
            10,
            1,
            USER_COUNT,
            prob,
            seed,
            pilots=PILOTS,
            gain=gain,
            **overrides,
        )

    return draw_with_site_gains


def adapt_copy(slots, detector=None):
    detector = copy.deepcopy(detector) or load_detector("adaptive")
    detector.adapt(slots.y, slots.pilots)
    return detector


@pytest.fixture(scope="module")
def adapted_detector(draw_site_slots):
    return adapt_copy(draw_site_slots(300, 0))


def count_misses(detector, slots, users=slice(None)):
    scores = load_detector(detector).score_slots(slots)
    missed = slots.active & (scores <= compute_threshold(scores[~slots.active], 0.005))
    return missed[:, users].sum()


def compute_gain_error_db(detector, gain):
    return np.abs(10 * np.log10(detector.gain / gain))[gain > 10]


def test_unadapted_scores_equal_unfolded(draw_site_slots):
    slots, unadapted_detector = draw_site_slots(3, 1), load_detector("adaptive")
    expected = load_detector("unfolded").score_slots(slots)
    np.testing.assert_array_equal(unadapted_detector.score_slots(slots), expected)
    np.testing.assert_array_equal(
        adapt_copy(slots.replace(y=0 * slots.y)).score_slots(slots), expected
    )


def test_gain_before_adapt_raises_input_error():
    with pytest.raises(InputError, match="call adapt"):
        _ = load_detector("adaptive").gain


def test_adapt_estimates_site_parameters(adapted_detector):
    assert adapted_detector.site_is_fixed
    assert np.median(compute_gain_error_db(adapted_detector, GAIN)) < 1
    assert np.median(adapted_detector.noise_power) == pytest.approx(1, rel=0.35)
    assert adapted_detector.activity_prob.mean() == pytest.approx(0.13, abs=0.01)


def test_miss_count_is_below_amp_with_true_gains(adapted_detector, draw_site_slots):
    slots = draw_site_slots(300, 1)
    assert count_misses(adapted_detector, slots) < min(
        count_misses("amp", slots), count_misses("unfolded", slots) / 2
    )


def test_score_preserves_state(adapted_detector, draw_site_slots, tmp_path):
    adapted_detector.save(tmp_path / "before.npz")
    adapted_detector.score_slots(draw_site_slots(5, 1))
    adapted_detector.save(tmp_path / "after.npz")
    with np.load(tmp_path / "before.npz") as expected, np.load(tmp_path / "after.npz") as actual:
        np.testing.assert_equal(dict(actual), dict(expected))


def test_site_profile_round_trip(adapted_detector, draw_site_slots, tmp_path):
    slots = draw_site_slots(5, 1)
    scores = adapted_detector.score_slots(slots)
    adapted_detector.save(tmp_path / "site.npz")
    loaded = load_detector(tmp_path / "site.npz")
    np.testing.assert_array_equal(loaded.score_slots(slots), scores)
    np.testing.assert_array_equal(
        adapt_copy(slots, loaded).gain, adapt_copy(slots, adapted_detector).gain
    )
    assert loaded.slots_seen == 300


def test_adapt_is_independent_of_batch_boundaries(draw_site_slots):
    slots = draw_site_slots(40, 0)
    incremental = adapt_copy(slots[8:], adapt_copy(slots[1:8], adapt_copy(slots[:1])))
    np.testing.assert_allclose(incremental.gain, adapt_copy(slots).gain, rtol=0.02)


def test_profile_size_is_independent_of_slot_count(adapted_detector, draw_site_slots, tmp_path):
    for name, detector in (
        ("1_slot", adapt_copy(draw_site_slots(1, 0))),
        ("300_slots", adapted_detector),
    ):
        detector.save(tmp_path / f"{name}.npz")
    assert len({path.stat().st_size for path in tmp_path.iterdir()}) == 1


def test_scores_are_scale_invariant(draw_site_slots):
    slots = draw_site_slots(80, 0)
    scaled = slots.replace(
        y=slots.y * np.geomspace(1e-15, 1e15, AP_COUNT)[:, None, None],
        pilots=slots.pilots * np.geomspace(1e-3, 1e3, USER_COUNT),
    )
    expected, actual = (
        adapt_copy(variant).score_slots(variant[:10]) for variant in (slots, scaled)
    )
    assert np.quantile(np.abs(expected - actual) / (1 + np.abs(expected)), 0.98) < 0.02


def test_unobserved_users_have_miss_count_of_unfolded(draw_site_slots):
    active = (np.random.default_rng(2).random((300, USER_COUNT)) < 0.13) & ~USER_SUBSET
    detector, slots = adapt_copy(draw_site_slots(300, 0, active=active)), draw_site_slots(400, 1)
    assert np.isnan(detector.gain[:, USER_SUBSET]).mean() > 0.4
    assert (
        count_misses(detector, slots, USER_SUBSET)
        <= 1.3 * count_misses("unfolded", slots, USER_SUBSET) + 3
    )


def test_adapt_recovers_after_ten_percent_of_users_move(adapted_detector, draw_site_slots):
    gain = np.where(USER_SUBSET, OTHER_SITE_GAIN, GAIN)
    slots, readapted_detector = (
        draw_site_slots(300, 1, gain),
        adapt_copy(draw_site_slots(300, 2, gain), adapted_detector),
    )
    assert count_misses(adapted_detector, slots) < count_misses("unfolded", slots)
    assert (
        count_misses(readapted_detector, slots)
        <= 1.3 * count_misses(adapt_copy(draw_site_slots(300, 2, gain)), slots) + 3
    )
    assert np.median(compute_gain_error_db(readapted_detector, gain * USER_SUBSET + 1e-9)) < 1.2


def test_independent_gains_per_slot_fall_back_to_unfolded(adapted_detector, draw_site_slots):
    slots = draw_site_slots(
        60, 1, 10 ** np.random.default_rng(3).uniform(-0.5, 2.5, (60, AP_COUNT, USER_COUNT))
    )
    for detector in (adapt_copy(slots), adapt_copy(slots, adapted_detector)):
        assert not detector.site_is_fixed
        expected = load_detector("unfolded").score_slots(slots)
        np.testing.assert_array_equal(detector.score_slots(slots), expected)


@pytest.mark.parametrize(("gain", "unit"), [(OTHER_SITE_GAIN, 1), (GAIN, 1e-4), (GAIN, 1e4)])
def test_mismatched_profile_at_most_doubles_misses(adapted_detector, draw_site_slots, gain, unit):
    slots = draw_site_slots(150, 1, gain)
    slots = slots.replace(y=unit * slots.y)
    assert count_misses(adapted_detector, slots) <= 2 * count_misses("unfolded", slots)


def test_forgetting_tracks_gain_drift(draw_site_slots):
    before, after = draw_site_slots(200, 0), draw_site_slots(100, 1, 2 * GAIN)
    low_forgetting, high_forgetting = (
        load_detector("adaptive", forgetting=rate) for rate in (0, 0.03)
    )
    ratios = [
        np.median(adapt_copy(after, adapt_copy(before, detector)).gain / GAIN)
        for detector in (low_forgetting, high_forgetting)
    ]
    assert ratios[0] < 1.6 < ratios[1]


@settings(max_examples=12)
@given(
    aps=st.integers(1, 4),
    length=st.integers(1, 9),
    users=st.integers(1, 12),
    prob=st.sampled_from([0.3, 0.0, 1.0]),
    noise=st.sampled_from([1.0, 0.0]),
    spread_db=st.sampled_from([10, 120]),
    identical_pilots=st.booleans(),
)
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_extreme_sites_give_finite_scores(
    draw_slots, aps, length, users, prob, noise, spread_db, identical_pilots
):
    rng = np.random.default_rng(users)
    overrides = {"pilots": np.ones((length, users), complex)} if identical_pilots else {}
    gain = 10 ** rng.uniform(0, spread_db / 10, (aps, users))
    slots = draw_slots(40, aps, length, 2, users, prob, noise_power=noise, gain=gain, **overrides)
    slots = slots.replace(y=slots.y * (rng.random((40, aps, 1, 1)) < 0.8))
    assert np.isfinite(adapt_copy(slots).score_slots(slots)).all()


def test_decoy_threshold_meets_false_alarm_rate(adapted_detector, draw_site_slots):
    slots = draw_site_slots(300, 1)
    detections = detect(slots.y, slots.pilots, 1e-2, adapted_detector)
    assert 1e-2 / 1.5 < detections.active[~slots.active].mean() < 1e-2 * 1.5


def test_mismatched_network_raises_input_error(adapted_detector, draw_site_slots):
    slots = draw_site_slots(2, 1)
    for call in (adapted_detector.score, adapted_detector.adapt):
        with pytest.raises(InputError, match="another pilot matrix"):
            call(slots.y, slots.pilots[:, ::-1])
        with pytest.raises(InputError, match="8 APs × 1 antennas, not 7 × 1"):
            call(slots.y[:, 1:], slots.pilots)


def test_invalid_profile_raises_input_error(adapted_detector, draw_site_slots, tmp_path):
    slots = draw_site_slots(2, 1)
    path = tmp_path / "site.npz"
    adapted_detector.save(path)
    contents = path.read_bytes()
    for write in (lambda: path.write_bytes(contents[:-99]), lambda: save_slots(path, slots)):
        write()
        with pytest.raises(InputError, match="not a site profile"):
            load_detector(path)


def test_cli_site_profile_round_trip(draw_site_slots, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_slots("day.mat", draw_site_slots(100, 0))
    for command in (
        "detect day.mat --false-alarm 0.05 --detector adaptive --save-site site.npz --out a.csv",
        "detect day.mat --false-alarm 0.05 --detector site.npz --out b.csv",
    ):
        assert main(command.split()) == 0
    assert (tmp_path / "a.csv").read_text() == (tmp_path / "b.csv").read_text()


def test_cli_plot_shows_profile_estimates(adapted_detector, tmp_path, monkeypatch):
    figures, save_figure = [], Figure.savefig

    def record_figure(figure, *args, **kwargs):
        figures.append(figure)
        save_figure(figure, *args, **kwargs)

    monkeypatch.setattr(Figure, "savefig", record_figure)
    monkeypatch.chdir(tmp_path)
    adapted_detector.save("site.npz")
    assert main(["plot", "site.npz", "--out", "site.png"]) == 0

    (figure,) = figures
    activity_axes, gain_axes, noise_axes = figure.axes[:3]
    np.testing.assert_allclose(activity_axes.lines[0].get_ydata(), adapted_detector.activity_prob)
    np.testing.assert_allclose(
        gain_axes.images[0].get_array(), 10 * np.log10(adapted_detector.gain)
    )
    np.testing.assert_allclose(
        noise_axes.lines[0].get_xdata(), 10 * np.log10(adapted_detector.noise_power)
    )
    assert "300 slots" in figure.get_suptitle()
    pixels = imread("site.png")[..., :3]
    # The colour map covers most of the figure, and everything else is nearly greyscale.
    assert np.mean(np.ptp(pixels, axis=-1) > 0.1) > 0.25
