import dataclasses
import itertools
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.io
from hypothesis import given, settings
from hypothesis import strategies as st

from cfdetect.errors import InputError
from cfdetect.files import load_slots
from cfdetect.files.axis_statistics import UserEnergy, estimate_gain_imbalance
from cfdetect.files.formats import Variable
from cfdetect.files.layout import AXES, LayoutError
from cfdetect.files.signal_layout import infer_signal_layout

MATLAB_AXES = "symbol,antenna,ap,slot"
ALL_AXES = [",".join(order) for order in itertools.permutations(AXES["y"])]


def draw_complex_normal(rng, *shape):
    return rng.standard_normal((*shape, 2)) @ [1, 1j] / np.sqrt(2)


def draw_capture(
    slot_count=30,
    ap_count=8,
    antenna_count=2,
    pilot_length=20,
    user_count=100,
    *,
    seed=0,
    snr_db=10,
    activity_prob=0.05,
    fixed_site=False,
    persistent=False,
    static_channel=False,
    receiver_gain_std_db=0,
    pilots=None,
):
    """Returns y, pilots, labels and gains, with `snr_db` at each user's strongest AP."""
    rng = np.random.default_rng(seed)
    if pilots is None:
        pilots = draw_complex_normal(rng, pilot_length, user_count)
    pilot_length, user_count = pilots.shape
    site_count = 1 if fixed_site else slot_count
    offsets = rng.random((site_count, ap_count, 1, 2)) - rng.random((site_count, 1, user_count, 2))
    gain_db = -35 * np.log10(np.linalg.norm(offsets, axis=-1) + 0.03)
    gain_db += 4 * rng.standard_normal(gain_db.shape)
    gain = 10 ** ((gain_db - gain_db.max(axis=1, keepdims=True) + snr_db) / 10)
    active = rng.random((slot_count, user_count)) < activity_prob
    if persistent:
        active[:] = active[0]
    fading_count = 1 if static_channel else slot_count
    fading = draw_complex_normal(rng, fading_count, ap_count, user_count, antenna_count)
    y = pilots @ (np.sqrt(gain * active[:, None])[..., None] * fading)
    y += draw_complex_normal(rng, *y.shape)
    y *= 10 ** (receiver_gain_std_db * rng.standard_normal((ap_count, 1, antenna_count)) / 20)
    return y.astype(np.complex64), pilots, active, gain


def permute_axes(y, axes):
    """Stores y as MATLAB does, without trailing axes of length 1."""
    stored = y.transpose([AXES["y"].index(axis) for axis in axes.split(",")])
    while stored.ndim > 2 and stored.shape[-1] == 1:
        stored = stored[..., 0]
    return stored


def save_mat(directory, **arrays):
    scipy.io.savemat(directory / "capture.mat", arrays)
    return directory / "capture.mat"


def assert_loads(path, y, pilots, **options):
    slots = load_slots(path, **options)
    np.testing.assert_array_equal(slots.y, y)
    np.testing.assert_allclose(slots.pilots, pilots, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize(
    ("sizes", "axes"),
    [
        ((50, 16, 2, 32, 16), MATLAB_AXES),
        ((30, 8, 2, 20, 100), "symbol,antenna,slot,ap"),
        ((30, 4, 1, 20, 100), "symbol,ap,slot,antenna"),
        ((30, 1, 2, 20, 100), MATLAB_AXES),
        ((1, 8, 2, 20, 100), MATLAB_AXES),
        ((20, 20, 4, 20, 20), "ap,slot,antenna,symbol"),
        ((30, 4, 8, 20, 100), MATLAB_AXES),
    ],
)
@pytest.mark.parametrize("scale", [1, 1e-9])
def test_layout_is_inferred(tmp_path, sizes, axes, scale):
    y, pilots, _, _ = draw_capture(*sizes, activity_prob=0.1)
    y *= scale
    assert_loads(save_mat(tmp_path, Y=permute_axes(y, axes), S=pilots.T), y, pilots)


@pytest.mark.parametrize("order", [(2, 1, 3, 0), (2, 3, 1, 0)])
def test_merged_axis_is_split_into_aps(tmp_path, order):
    y, pilots, _, _ = draw_capture(60, 6, 4)
    assert_loads(save_mat(tmp_path, Y=y.transpose(order).reshape(20, 24, 60), S=pilots), y, pilots)


@pytest.mark.parametrize(
    "conditions",
    [
        {"snr_db": -60},
        {"snr_db": 50, "receiver_gain_std_db": 6},
        {"fixed_site": True, "activity_prob": 0.6, "user_count": 16},
        {"fixed_site": True, "persistent": True},
        {"fixed_site": True, "persistent": True, "static_channel": True},
        {"fixed_site": True, "ap_count": 2, "activity_prob": 0.3},
        {"slot_count": 2},
        {"pilots": np.eye(20)},
        {"pilots": np.fft.fft(np.eye(30))},
    ],
)
@pytest.mark.parametrize("seed", range(2))
def test_documented_layout_needs_no_option(tmp_path, conditions, seed):
    y, pilots, _, _ = draw_capture(seed=seed, **conditions)
    assert_loads(save_mat(tmp_path, Y=permute_axes(y, MATLAB_AXES), S=pilots), y, pilots)


@pytest.mark.parametrize(
    "conditions",
    [
        {"slot_count": 3, "ap_count": 16},
        {"slot_count": 5, "ap_count": 8, "fixed_site": True},
        {"slot_count": 12, "ap_count": 20, "snr_db": 0},
        {"slot_count": 50, "persistent": True},
    ],
)
@pytest.mark.parametrize("seed", range(3))
def test_transposed_slots_and_aps_are_not_misread(tmp_path, conditions, seed):
    y, pilots, _, _ = draw_capture(seed=seed, **conditions)
    path = save_mat(tmp_path, Y=permute_axes(y, "symbol,antenna,slot,ap"), S=pilots)
    try:
        assert_loads(path, y, pilots)
    except LayoutError as error:
        assert ("symbol,antenna,slot,ap",) in [option.axes for option in error.options]


def test_layout_is_correct_or_among_the_options_when_sizes_coincide(tmp_path):
    outcomes = []

    @settings(max_examples=50)
    @given(
        slot_count=st.sampled_from([32, 16]),
        ap_count=st.sampled_from([16, 4, 32]),
        antenna_count=st.sampled_from([1, 2, 4]),
        pilot_length=st.sampled_from([16, 32]),
        user_count=st.sampled_from([16, 32]),
        seed=st.integers(0, 1000),
        snr_db=st.sampled_from([10, 25]),
        fixed_site=st.booleans(),
        receiver_gain_std_db=st.sampled_from([0, 2]),
        axes=st.sampled_from(ALL_AXES),
        transpose_pilots=st.booleans(),
    )
    def check_layout(axes, transpose_pilots, **conditions):
        y, pilots, _, _ = draw_capture(activity_prob=0.15, **conditions)
        stored_pilots = pilots.T if transpose_pilots else pilots
        path = save_mat(tmp_path, Y=permute_axes(y, axes), S=stored_pilots)
        try:
            assert_loads(path, y, pilots)
        except LayoutError as error:
            readings = [load_slots(path, **dataclasses.asdict(each)) for each in error.options]
            assert any(np.array_equal(slots.y, y) for slots in readings)
            outcomes.append(False)
        else:
            outcomes.append(True)

    check_layout()
    assert np.mean(outcomes) > 0.7


def test_every_option_for_noise_is_valid_and_distinct(tmp_path):
    y, pilots, _, _ = draw_capture(5, 6, 2, 7, 7, snr_db=-60)
    path = save_mat(tmp_path, Y=y.transpose(2, 1, 3, 0).reshape(7, 12, 5), S=pilots)
    with pytest.raises(LayoutError) as raised:
        load_slots(path)
    readings = [load_slots(path, **dataclasses.asdict(each)) for each in raised.value.options]
    expected_pilots = pilots.astype(np.complex64)
    matches = [np.array_equal(x.y, y) and (x.pilots == expected_pilots).all() for x in readings]
    assert sum(matches) == 1


def test_explicit_axes_override_the_signal(tmp_path):
    y, pilots, _, _ = draw_capture()
    path = save_mat(tmp_path, Y=permute_axes(y, MATLAB_AXES), S=pilots)
    assert_loads(path, y.swapaxes(0, 1), pilots, axes="symbol,antenna,slot,ap")


@pytest.mark.parametrize("sizes", [(30, 8, 2, 20, 100), (50, 16, 2, 32, 16)])
def test_wrong_pilots_are_not_a_layout_error(tmp_path, sizes):
    y, pilots, _, _ = draw_capture(*sizes)
    for wrong_pilots in (pilots.conj(), draw_capture(*sizes, seed=1)[1]):
        path = save_mat(tmp_path, Y=permute_axes(y, MATLAB_AXES), S=wrong_pilots)
        assert_loads(path, y, wrong_pilots)


def test_dc_offset_and_ap_outage_do_not_hide_the_slot_axis(tmp_path):
    y, pilots, _, _ = draw_capture()
    y += 3 * np.arange(8)[:, None, None]
    y[:, 0], y[:, 1] = 0, 30 + 30j
    path = save_mat(tmp_path, Y=permute_axes(y, "symbol,antenna,slot,ap"), S=pilots)
    assert_loads(path, y, pilots)


def test_inference_reads_a_bounded_sample():
    y, pilots, _, _ = draw_capture(64)
    read_sizes = []

    def fetch(index):
        slot_indices = np.arange(10**6)[index[2]] % len(y)
        values = permute_axes(y[slot_indices], "symbol,antenna,slot,ap")
        read_sizes.append(values.size)
        return values

    arrays = {
        "y": Variable(Path("large.h5"), "Y", (20, 2, 10**6, 8), y.dtype, fetch),
        "pilots": Variable.from_array(Path("large.h5"), "S", pilots),
    }
    assert infer_signal_layout(arrays, {}, None).signal["slot"] == 10**6
    assert sum(read_sizes) <= 2**20


@pytest.mark.slow
def test_inference_imports_neither_tensorflow_nor_numba(tmp_path):
    y, pilots, _, _ = draw_capture()
    path = save_mat(tmp_path, Y=permute_axes(y, "symbol,antenna,slot,ap"), S=pilots)
    script = (
        "import sys, cfdetect.files; cfdetect.files.load_slots(sys.argv[1]);"
        "print({'tensorflow', 'numba'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, path], text=True) == "set()\n"


def test_gain_imbalance_is_zero_for_rayleigh_antennas():
    y, pilots, _, _ = draw_capture(400, 8, 2)
    users = UserEnergy.from_signal(y.swapaxes(2, 3), pilots)
    within_aps = estimate_gain_imbalance(users)
    assert abs(within_aps.value) < 3 * within_aps.standard_error < 0.15
    assert estimate_gain_imbalance(users.swap_axes(1, 2)).value > 0.5


@pytest.mark.parametrize("transpose", [False, True])
@pytest.mark.parametrize(
    "split_parts",
    [
        lambda pilots: pilots.view(float),
        lambda pilots: np.c_[pilots.real, pilots.imag],
        lambda pilots: np.r_[pilots.real, pilots.imag],
        lambda pilots: pilots.T.copy().view(float).T,
    ],
)
def test_unlabelled_parts_of_pilots_are_joined(tmp_path, split_parts, transpose):
    y, pilots, _, _ = draw_capture()
    table = split_parts(pilots)
    np.savetxt(tmp_path / "pilots.csv", table.T if transpose else table, delimiter=",")
    path = save_mat(tmp_path, Y=permute_axes(y, MATLAB_AXES))
    np.testing.assert_allclose(
        load_slots(path, pilots=tmp_path / "pilots.csv").pilots, pilots, 1e-6
    )


@pytest.mark.parametrize("snr_db", [-60, 10])
def test_real_pilots_stay_real_unless_parts_are_stated(tmp_path, snr_db):
    pilots = np.random.default_rng(1).choice([-1.0, 1.0], (20, 100))
    y, _, _, _ = draw_capture(pilots=pilots, snr_db=snr_db)
    path = save_mat(tmp_path, Y=permute_axes(y, MATLAB_AXES), S=pilots)
    assert_loads(path, y, pilots)
    assert_loads(path, y, pilots.view(complex), axes="pilots=symbol,user*part")


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_gains_and_labels_with_equal_sizes_are_oriented(tmp_path, order):
    y, pilots, active, gain = draw_capture(16, 16, 2, 32, 16, activity_prob=0.2)
    labels = active.T if order[0] else active
    stored_y = permute_axes(y, MATLAB_AXES)
    path = save_mat(tmp_path, Y=stored_y, S=pilots, active=labels, beta=gain.transpose(order))
    slots = load_slots(path)
    np.testing.assert_array_equal(slots.active, active)
    np.testing.assert_allclose(slots.gain, gain, rtol=1e-6)


def test_square_gains_of_a_fixed_site_are_oriented(tmp_path):
    y, pilots, _, gain = draw_capture(50, 16, 2, 32, 16, activity_prob=0.1, fixed_site=True)
    arrays = {"Y": permute_axes(y, MATLAB_AXES), "S": pilots}
    for stored in (gain[0], gain[0].T):
        actual = load_slots(save_mat(tmp_path, **arrays, beta=stored)).gain[0]
        np.testing.assert_allclose(actual, gain[0], rtol=1e-6)
    assert (load_slots(save_mat(tmp_path, **arrays, beta=np.ones((16, 16)))).gain == 1).all()


@pytest.mark.parametrize("scale", [1, 1e-9, 1e6])
def test_linear_gains_with_a_negative_estimate_are_not_read_as_db(tmp_path, scale):
    y, pilots, _, (gain,) = draw_capture(fixed_site=True)
    gain *= scale
    gain[0, 0] = -0.01 * scale
    path = save_mat(tmp_path, Y=permute_axes(y, MATLAB_AXES), S=pilots, gain=gain)
    with pytest.raises(InputError, match="linear or dB: add gain_unit="):
        load_slots(path)
    np.testing.assert_allclose(load_slots(path, gain_unit="linear").gain[0], gain.clip(0), 1e-6)


@pytest.mark.parametrize("minimum_db", [-150, -20, -0.1])
def test_negative_gains_in_db_are_converted(tmp_path, minimum_db):
    y, pilots, _, (gain,) = draw_capture(fixed_site=True)
    gain_db = 10 * np.log10(gain / gain.min()) + minimum_db
    path = save_mat(tmp_path, Y=permute_axes(y, MATLAB_AXES), S=pilots, gain=gain_db)
    np.testing.assert_allclose(load_slots(path).gain[0], 10 ** (gain_db / 10), 1e-5)


def test_home_directory_is_expanded(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    y, pilots, _, _ = draw_capture()
    save_mat(tmp_path, Y=permute_axes(y, MATLAB_AXES))
    np.save(tmp_path / "pilots.npy", pilots)
    np.testing.assert_array_equal(load_slots("~/capture.mat", pilots="~/pilots.npy").y, y)
