import tracemalloc

import h5py
import numpy as np
import pytest
import scipy.io
from hypothesis import given
from hypothesis import strategies as st

from cfdetect.errors import InputError
from cfdetect.files import load_slots, open_slots, save_slots, writer
from cfdetect.files.formats import base
from cfdetect.slots import Slots, convert_to_real

FORMATS = ["s.npz", "s.npy", "s.mat", "s73.mat", "s.h5"]


def build_slots(slots=5, aps=6, symbols=7, antennas=2, users=11):
    rng = np.random.default_rng(0)
    return Slots(
        rng.integers(-99, 99, (slots, aps, symbols, antennas, 2)),
        rng.standard_normal((symbols, users, 2)) @ [1, 1j],
        active=rng.random((slots, users)) < 0.3,
        gain=rng.random((slots, aps, users)),
        noise_power=rng.random((slots, aps)),
        activity_prob=rng.random(users),
    )


SLOTS = build_slots()
Y = SLOTS.y.transpose(2, 3, 1, 0)  # In MATLAB's usual axis order.
S = SLOTS.pilots


def assert_slots_equal(actual, expected):
    for name, array in vars(expected).items():
        np.testing.assert_array_equal(getattr(actual, name), array, strict=True, err_msg=name)


@pytest.fixture
def save_mat(tmp_path):
    def save(**arrays):
        scipy.io.savemat(tmp_path / "capture.mat", arrays)
        return tmp_path / "capture.mat"

    return save


@pytest.mark.parametrize("name", FORMATS)
@given(sizes=st.tuples(*[st.integers(1, 3)] * 2, st.integers(2, 3), *[st.integers(1, 3)] * 2))
def test_round_trip_with_equal_sizes(tmp_path_factory, name, sizes):
    path, slots = tmp_path_factory.getbasetemp() / name, build_slots(*sizes)
    writer.write_slots(path, slots.batches(2), len(slots), mat73="73" in name)
    assert_slots_equal(load_slots(path), slots)
    with open_slots(path) as file:
        assert_slots_equal(Slots.concatenate(list(file.batches(2))), slots)
        assert_slots_equal(file[1:], slots[1:])
        assert_slots_equal(file[:0], slots[:0])


def test_written_files_have_documented_axes(tmp_path):
    for name in FORMATS:
        save_slots(tmp_path / name, SLOTS, mat73="73" in name)
    with np.load(tmp_path / "s.npz") as npz, h5py.File(tmp_path / "s.h5") as hdf5:
        signals = [npz["y"], hdf5["y"][:], np.load(tmp_path / "s.npy")]
    with h5py.File(tmp_path / "s73.mat") as file:
        assert file["y"].attrs["MATLAB_class"] == b"single"
        signals.append((file["y"]["real"] + 1j * file["y"]["imag"]).T)
    assert scipy.io.matlab.matfile_version(tmp_path / "s73.mat") == (2, 0)
    for y in [*signals, scipy.io.loadmat(tmp_path / "s.mat")["y"]]:
        np.testing.assert_array_equal(y, SLOTS.y)


def test_round_trip_without_trailing_singleton_axis(tmp_path, save_mat):
    slots = build_slots(slots=7, aps=7, antennas=1, users=7)
    save_slots(tmp_path / "s.mat", slots)
    variables = {k: v for k, v in scipy.io.loadmat(tmp_path / "s.mat").items() if k[0] != "_"}
    assert_slots_equal(load_slots(save_mat(**variables | {"y": variables["y"][..., 0]})), slots)
    with pytest.raises(InputError, match="upgrade cfdetect"):
        load_slots(save_mat(**variables | {"cfdetect_format": 2}))


def test_large_mat_file_is_written_as_version_73(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "MAX_MAT5_BYTES", 100)
    save_slots(tmp_path / "s.mat", SLOTS)
    assert h5py.is_hdf5(tmp_path / "s.mat")


MERGED_Y = SLOTS.y.transpose(2, 1, 3, 0).reshape(7, 12, 5)


@pytest.mark.parametrize(
    ("arrays", "options", "count"),
    [
        ({"Y": Y, "S": S}, {}, 5),
        ({"Y": Y, "Phi": S.T, "note": "text", "active": [3, 9]}, {"side": ()}, 5),
        ({"Y": Y[..., 0], "S": S}, {}, 1),
        ({"Y": convert_to_real(Y).astype(np.int16), "S": convert_to_real(S)}, {}, 5),
        ({"capture": {"Y": Y, "S": S}}, {}, 5),
        ({"rx": Y, "sequences": S}, {"y": "rx", "pilots": "sequences"}, 5),
        ({"Y": Y}, {"pilots": S}, 5),
        ({"Y": MERGED_Y[..., 0], "S": S}, {"antennas": 2, "axes": "symbol,ap*antenna"}, 1),
        ({"Y": MERGED_Y[..., 0], "S": S, "beta": SLOTS.gain[0].T}, {}, 1),
        ({"Y": MERGED_Y, "S": S}, {"antennas": 2}, 5),
        ({"Y": Y.reshape(7, 12, 5), "S": S}, {"axes": "symbol,antenna·ap,slot", "antennas": 2}, 5),
        ({"Y": Y.transpose(1, 0, 3, 2), "S": S}, {"axes": "antenna, symbol, slot, ap"}, 5),
    ],
)
def test_common_layouts_are_read(save_mat, arrays, options, count):
    with open_slots(save_mat(**arrays), **options) as file:
        np.testing.assert_array_equal(file[:].y, SLOTS.y[:count])
        np.testing.assert_array_equal(file[2:4].y, SLOTS.y[:count][2:4])
        np.testing.assert_array_equal(file.pilots, S)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"Y": MERGED_Y[..., 0], "S": S}, r'"symbol,ap\*antenna", antennas=2 .*S \(7×11\)'),
        ({"Y": MERGED_Y, "S": S}, r'symbol,antenna,ap" or .*"symbol,ap\*antenna,slot", antennas=2'),
        ({"Y": build_slots(slots=7).y[:, :5], "S": S}, 'axes="slot,ap,symbol,antenna" or'),
        ({"Y": Y, "S": S[:, :7]}, 'pilots=symbol,user"] or .*pilots=user,symbol'),
        ({"Y": Y, "S": S, "Phi": S}, 'pilots="S" or pilots="Phi"'),
        ({"Y": Y, "S": S, "beta": np.full((11, 6), 30)}, "gain_unit="),
        ({"Y": Y, "S": S, "beta": np.ones((11, 4))}, r"beta \(11×4\) does not fit"),
        ({"Y": Y, "S": S[:4]}, "does not fit the pilots"),
        ({"Y": Y, "sequences": S}, r"sequences \(7×11\).*pilots="),
        ({"Y": Y.real, "S": S}, "is real"),
        ({"Y": np.array([[1, "a"]], object), "S": S}, "cells"),
        ({"Y": np.ones((600, 1), complex), "S": np.ones((600, 2))}, "at most 512"),
    ],
)
def test_ambiguous_or_invalid_file_raises_with_remedy(save_mat, arrays, message):
    with pytest.raises(InputError, match=message):
        load_slots(save_mat(**arrays))


def test_native_names_default_to_native_axes(tmp_path):
    slots = build_slots(slots=7, aps=7, antennas=7, users=7)
    np.savez_compressed(
        tmp_path / "s.npz", **{k: v for k, v in vars(slots).items() if v is not None}
    )
    assert_slots_equal(load_slots(tmp_path / "s.npz"), slots)


@pytest.mark.parametrize("y", [np.asfortranarray(Y), np.ascontiguousarray(Y), Y.astype(">c16")])
def test_numpy_files_in_any_memory_order(tmp_path, y):
    np.savez(tmp_path / "s.npz", Y=y, S=S)
    np.save(tmp_path / "s.npy", y)
    for name, options in (("s.npz", {}), ("s.npy", {"pilots": tmp_path / "s.npz"})):
        with open_slots(tmp_path / name, **options) as file:
            np.testing.assert_array_equal(file[1:4].y, SLOTS.y[1:4])


def test_gain_orientation_and_unit(tmp_path, save_mat):
    gain = SLOTS.gain[0]
    np.savetxt(tmp_path / "db.csv", 10 * np.log10(gain), delimiter=";")
    for options in ({}, {"gain": tmp_path / "db.csv"}):
        slots = load_slots(save_mat(Y=Y, S=S, beta=gain.T), noise_power=2, **options)
        np.testing.assert_allclose(slots.gain[3], gain, rtol=1e-5)
        assert (slots.noise_power == 2).all()
    square = save_mat(Y=build_slots(aps=11).y.transpose(2, 3, 1, 0), S=S, beta=np.tri(11))
    with pytest.raises(InputError, match='axes="gain=ap,user" or axes="gain=user,ap"'):
        load_slots(square)
    assert (load_slots(square, axes="gain=user,ap").gain == np.tri(11).T).all()
    assert load_slots(square, gain="none").gain is None


def test_matlab_and_octave_hdf5_files_are_read(tmp_path):
    def build_parts(array, kind):
        return np.rec.fromarrays(
            [array.real.T.astype(kind), array.imag.T.astype(kind)], names="real,imag"
        )

    with h5py.File(tmp_path / "m.mat", "w") as matlab, h5py.File(tmp_path / "o.h5", "w") as octave:
        for name, array in (("Y", build_parts(Y, "i2")), ("S", build_parts(S, "f8"))):
            matlab[name] = octave[f"{name}/value"] = array
            matlab[name].attrs["MATLAB_class"] = "double"
            octave[name].attrs["OCTAVE_NEW_FORMAT"] = 1
            octave[f"{name}/type"] = "complex matrix"
    for name in ("m.mat", "o.h5"):
        assert_slots_equal(load_slots(tmp_path / name), Slots(SLOTS.y, S))


def test_hdf5_external_data_is_rejected(tmp_path):
    save_slots(tmp_path / "other.h5", SLOTS)
    SLOTS.y.tofile(tmp_path / "raw")
    shape, dtype = SLOTS.y.shape, SLOTS.y.dtype
    virtual = h5py.VirtualLayout(shape, dtype)
    virtual[:] = h5py.VirtualSource(tmp_path / "other.h5", "y", shape)
    for add, message in (
        (lambda f: f.update(y=h5py.ExternalLink("other.h5", "y")), "name the received symbols"),
        (lambda f: f.create_dataset("y", shape, dtype, external=tmp_path / "raw"), "other files"),
        (lambda f: f.create_virtual_dataset("y", virtual), "other files"),
    ):
        with h5py.File(tmp_path / "s.h5", "w") as file:
            file.update(pilots=S, note=1)
            add(file)
        with pytest.raises(InputError, match=message):
            load_slots(tmp_path / "s.h5")


def test_no_pickle_is_loaded(tmp_path):
    np.savez(tmp_path / "s.npz", y=np.array([{}]), pilots=S)
    with pytest.raises(InputError, match="pickles are never loaded"):
        load_slots(tmp_path / "s.npz")


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"", "empty"), (b"\x89PNG" * 99, "not a .npz"), (b"# Created by Octave 7", "save -v7")],
)
def test_unsupported_format_raises(tmp_path, content, message):
    (tmp_path / "s.mat").write_bytes(content)
    with pytest.raises(InputError, match=message):
        load_slots(tmp_path / "s.mat")


@pytest.mark.parametrize("name", FORMATS)
@given(fraction=st.floats(0.03, 0.99))
def test_truncated_file_raises_one_line_error(tmp_path_factory, name, fraction):
    path = tmp_path_factory.getbasetemp() / f"truncated-{name}"
    save_slots(path, SLOTS, mat73="73" in name)
    path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])
    with pytest.raises(InputError, match=r"^[^\n]*truncated[^\n]*$"):
        load_slots(path)


@given(st.lists(st.sampled_from(["slot", "ap", "symbol", "antenna", "gain", "y", *",,,*= "])))
def test_arbitrary_axes_give_slots_or_input_error(tmp_path_factory, words):
    path = tmp_path_factory.getbasetemp() / "axes.npz"
    save_slots(path, SLOTS)
    try:
        slots = load_slots(path, axes="".join(words))
    except InputError as error:
        assert "\n" not in str(error)
    else:
        assert slots.y.size == SLOTS.y.size


@pytest.mark.parametrize("name", ["s.npz", "s.npy", "s73.mat", "s.h5"])
def test_reading_and_writing_use_bounded_memory(tmp_path, name, monkeypatch):
    monkeypatch.setattr("cfdetect.files.reader._BLOCK_VALUES", 2**15)
    monkeypatch.setattr(base, "MAX_VALUES", 2**16)
    batch = build_slots(slots=32, aps=20, symbols=40)
    tracemalloc.start()
    writer.write_slots(tmp_path / name, [batch] * 50, 1600, mat73="73" in name)
    with open_slots(tmp_path / name) as file:
        assert all(np.array_equal(part.y, batch.y) for part in file.batches(32))
        with pytest.raises(InputError, match="the limit is 65,536"):
            file[:]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50 * batch.y.nbytes / 4


@pytest.mark.parametrize("name", FORMATS)
def test_interrupted_write_preserves_existing_file(tmp_path, name):
    def generate_batches():
        yield SLOTS
        raise KeyboardInterrupt

    (tmp_path / name).write_text("old")
    with pytest.raises(KeyboardInterrupt):
        writer.write_slots(tmp_path / name, generate_batches(), 10, mat73="73" in name)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
