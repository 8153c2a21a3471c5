"""MAT-files, built here from the format's specification, in every version and byte order."""

import dataclasses
import struct
import tracemalloc
import zlib
from contextlib import ExitStack, suppress

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse

from cfdetect.errors import InputError
from cfdetect.files import load_slots, open_slots, read_table
from cfdetect.files.formats import base, open_variables
from cfdetect.files.variables import find_in_file

AXES = "symbol,antenna,ap,slot"
SYMBOL_COUNT, ANTENNA_COUNT, AP_COUNT, SLOT_COUNT, USER_COUNT = 7, 2, 6, 5, 11


def draw_complex(*shape):
    return np.random.default_rng(shape).integers(-99, 99, (*shape, 2)) @ [1, 1j]


Y = draw_complex(SYMBOL_COUNT, ANTENNA_COUNT, AP_COUNT, SLOT_COUNT)
S = draw_complex(SYMBOL_COUNT, USER_COUNT)
GAIN = np.arange(1, 1 + USER_COUNT * AP_COUNT).reshape(USER_COUNT, AP_COUNT) / 1000
ACTIVE = np.eye(USER_COUNT, SLOT_COUNT, k=-2)


@dataclasses.dataclass
class MatlabObject:
    class_name: str


def build_cell(elements, shape=None):
    cell = np.empty(len(elements), object)
    for index, element in enumerate(elements):
        cell[index] = element
    return cell.reshape(shape or (1, len(elements)), order="F")


def build_struct_array(**fields):
    count = len(next(iter(fields.values())))
    array = np.empty((1, count), [(name, object) for name in fields])
    for name, elements in fields.items():
        array[name] = build_cell(elements)
    return array


def split_by_ap(array=Y):
    return list(np.moveaxis(array, 2, 0))


def encode_mat5_element(type_code, data, order):
    if 0 < len(data) <= 4:
        return struct.pack(f"{order}I", len(data) << 16 | type_code) + data.ljust(4, b"\0")
    return struct.pack(f"{order}II", type_code, len(data)) + data + bytes(-len(data) % 8)


def encode_mat5_matrix(name, value, order):
    def encode_numbers(type_code, dtype, values):
        return encode_mat5_element(type_code, np.array(values, order + dtype).tobytes("F"), order)

    def encode_name(text):
        return encode_mat5_element(1, text.encode(), order)

    def encode_children(values):
        return b"".join(encode_mat5_matrix("", each, order) for each in values)

    if isinstance(value, dict):
        value = build_struct_array(**{field: [each] for field, each in value.items()})
    if isinstance(value, MatlabObject):
        flags, shape = 17, None
        body = encode_name("MCOS") + encode_name(value.class_name) + encode_children([np.ones(6)])
    elif isinstance(value, str):
        flags, shape, body = 4, (1, len(value)), encode_numbers(4, "u2", [*map(ord, value)])
    elif scipy.sparse.issparse(value):
        flags, shape = 5, value.shape
        body = encode_numbers(5, "i4", value.indices) + encode_numbers(5, "i4", value.indptr)
        body += encode_numbers(9, "f8", value.data)
    elif (value := np.atleast_2d(value)).dtype.names:
        flags, shape = 2, value.shape
        body = encode_numbers(5, "i4", [32])
        body += encode_name("".join(field.ljust(32, "\0") for field in value.dtype.names))
        body += encode_children(each for record in value.ravel("F") for each in record)
    elif value.dtype == object:
        flags, shape, body = 1, value.shape, encode_children(value.ravel("F"))
    elif np.iscomplexobj(value):
        # MATLAB stores integer-valued doubles in a narrower type.
        flags, shape = 0x806, value.shape
        body = encode_numbers(3, "i2", value.real) + encode_numbers(9, "f8", value.imag)
    else:
        flags, shape, body = 6, value.shape, encode_numbers(9, "f8", value)
    dimensions = encode_numbers(5, "i4", shape) if shape else b""
    header = encode_numbers(6, "u4", [flags, 0]) + dimensions + encode_name(name)
    return encode_mat5_element(14, header + body, order)


def write_mat5(path, workspace, order="<", compress=False):
    content = b"MATLAB 5.0 MAT-file".ljust(124) + struct.pack(f"{order}HH", 0x100, 0x4D49)
    subsystem = {"": np.zeros(8)}
    for name, value in (workspace | subsystem).items():
        element = encode_mat5_matrix(name, value, order)
        if compress:
            element = zlib.compress(element)
            element = struct.pack(f"{order}II", 15, len(element)) + element
        content += element
    path.write_bytes(content)


def write_mat73_value(group, name, value):
    def write_references(elements):
        targets = group.file.require_group("#refs#")
        references = np.empty(elements.shape, h5py.ref_dtype)
        for index, element in np.ndenumerate(elements):
            references[index] = write_mat73_value(targets, str(len(targets)), element).ref
        return references.T

    attributes = {}
    if isinstance(value, dict):
        class_name, node = "struct", group.create_group(name)
        for field, each in value.items():
            write_mat73_value(node, field, each)
    elif isinstance(value, MatlabObject):
        class_name, group[name] = value.class_name, np.ones((1, 6), np.uint32)
        attributes["MATLAB_object_decode"] = 3
    elif isinstance(value, str):
        class_name, group[name] = "char", np.array([[*map(ord, value)]], np.uint16).T
    elif scipy.sparse.issparse(value):
        class_name, node = "double", group.create_group(name)
        node["jc"] = value.indptr.astype(np.uint64)
        if value.nnz:
            node.update(data=value.data, ir=value.indices.astype(np.uint64))
        attributes["MATLAB_sparse"] = value.shape[0]
    elif (value := np.atleast_2d(value)).dtype.names:
        class_name, node = "struct", group.create_group(name)
        node.update({field: write_references(value[field]) for field in value.dtype.names})
    elif value.dtype == object:
        class_name, node = "cell", group.create_dataset(name, value.shape[::-1], h5py.ref_dtype)
        node[:] = write_references(value)
    elif not value.size:
        class_name, group[name] = "double", np.array(value.shape, np.uint64)
        attributes["MATLAB_empty"] = 1
    elif np.iscomplexobj(value):
        parts = np.rec.fromarrays([value.real.T, value.imag.T], names="real,imag")
        class_name, group[name] = "double", parts
    else:
        class_name, group[name] = "double", value.T.astype(float)
    group[name].attrs.update(attributes, MATLAB_class=np.bytes_(class_name))
    return group[name]


def write_mat73(path, workspace):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in workspace.items():
            write_mat73_value(file, name, value)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


@pytest.fixture(params=["v6", "v7-big-endian", "v7.3"])
def save_workspace(request, tmp_path):
    def save(**workspace):
        path = tmp_path / "workspace.mat"
        if request.param == "v7.3":
            write_mat73(path, workspace)
        elif request.param == "v6":
            write_mat5(path, workspace)
        else:
            write_mat5(path, workspace, ">", compress=True)
        return path

    return save


def assert_capture(path, **options):
    slots = load_slots(path, **{"axes": AXES} | options)
    np.testing.assert_array_equal(slots.y, Y.transpose(3, 2, 0, 1))
    np.testing.assert_array_equal(slots.pilots, S)
    return slots


@pytest.mark.parametrize("order", "<>")
def test_scipy_reads_the_files_that_these_tests_build(tmp_path, order):
    write_mat5(tmp_path / "w.mat", {"c": build_cell([Y, "ab"]), "p": {"S": S}}, order, True)
    workspace = scipy.io.loadmat(tmp_path / "w.mat", simplify_cells=True)
    np.testing.assert_array_equal(workspace["c"][0], Y)
    np.testing.assert_array_equal(workspace["p"]["S"], S)


@pytest.mark.parametrize("compress", [False, True])
def test_arrays_saved_by_scipy_are_read_unchanged(tmp_path, compress):
    arrays = {f"a_{code}": (1000 * GAIN).astype(code) for code in "bBhHiIqQfd?"}
    arrays |= {"single": S.astype(np.complex64), "noise": draw_complex(300, 300) / 7}
    sparse = {
        "sparse": scipy.sparse.csc_array(S),
        "logical": scipy.sparse.csc_array(ACTIVE.astype(bool)),
    }
    workspace = {"outer": arrays | sparse, "note": "µs"}
    scipy.io.savemat(tmp_path / "w.mat", workspace, do_compression=compress)
    with ExitStack() as stack:
        variables = open_variables(tmp_path / "w.mat", stack)
        for name, expected in reversed((arrays | {"sparse": S, "logical": ACTIVE}).items()):
            np.testing.assert_array_equal(variables[f"outer.{name}"].read(), expected)
        assert variables["note"].text() == "µs"


@pytest.mark.parametrize(
    "others",
    [
        {"t": MatlabObject("table"), "config": {"start": MatlabObject("datetime"), "rate": 1}},
        {"s": "text", "y": MatlabObject("string"), "phi": MatlabObject("function_handle")},
        {"gain": "auto", "beta": MatlabObject("table"), "active": build_cell(["on", "off"])},
        {"y": np.arange(7), "s": 3, "phi": np.arange(7), "beta": 0.5, "active": 1},
        {"plot": {"y": np.ones((7, 11)), "s": np.ones((2, 3)), "gain": [1, 2]}},
        {"s": build_cell([np.ones((7, 3)), np.ones((7, 2))]), "y": build_cell([])},
        {"config": {"S": S}, "log": build_struct_array(y=[1, 2, 3], S=["a", "b", "c"])},
        {"graph": scipy.sparse.eye_array(20_000, format="csc")},
    ],
    ids=["objects", "text", "side", "vectors", "fields", "cells", "copy", "sparse"],
)
def test_unrelated_variables_are_ignored(save_workspace, others):
    slots = assert_capture(save_workspace(**others, Y=Y, S=S))
    assert slots.gain is None
    assert slots.active is None


def test_nested_capture_is_found_beside_top_level_names(save_workspace):
    path = save_workspace(y="yes", S=2, gain=30, capture={"Y": Y, "S": S, "beta": GAIN})
    np.testing.assert_allclose(assert_capture(path).gain[0], GAIN.T, rtol=1e-6)


@pytest.mark.parametrize("class_name", ["table", "string", "datetime"])
def test_selected_object_raises_error_with_its_class(save_workspace, class_name):
    path = save_workspace(Y=Y, S=MatlabObject(class_name), gain=MatlabObject(class_name))
    message = f"not a numeric array: it holds a MATLAB {class_name} object"
    with pytest.raises(InputError, match=f"^S in .*{message}"):
        load_slots(path)
    with pytest.raises(InputError, match=f"^gain in .*{message}"):
        load_slots(path, pilots=S, gain="gain")
    with pytest.raises(InputError, match=f"^gain in .*{message}"):
        read_table(path, "gain")


@pytest.mark.parametrize("active", [ACTIVE, 0 * ACTIVE])
def test_sparse_labels_are_read(save_workspace, active):
    slots = assert_capture(save_workspace(Y=Y, S=S, active=scipy.sparse.csc_array(active)))
    np.testing.assert_array_equal(slots.active, active.T)


PER_SLOT = list(np.moveaxis(Y, 3, 0))
PER_AP_AND_SLOT = [element for slot in PER_SLOT for element in split_by_ap(slot)]
PER_SLOT_CELLS = [build_cell(split_by_ap(slot)) for slot in PER_SLOT]


@pytest.mark.parametrize(
    ("workspace", "axes"),
    [
        ({"Y": build_cell(split_by_ap())}, "symbol,antenna,slot,ap"),
        ({"Y": build_cell(PER_SLOT, (SLOT_COUNT, 1))}, AXES),
        ({"Y": build_cell(PER_AP_AND_SLOT, (AP_COUNT, SLOT_COUNT))}, AXES),
        ({"Y": build_cell(PER_SLOT_CELLS)}, AXES),
        ({"Y": build_cell([Y])}, AXES),
        ({"ap": build_struct_array(id=[*"abcdef"], Y=split_by_ap())}, "symbol,antenna,slot,ap"),
        ({"slot": build_cell([{"rx": {"Y": each}} for each in PER_SLOT])}, AXES),
        ({"slot": build_struct_array(Y=PER_SLOT_CELLS, S=[S] * SLOT_COUNT)}, AXES),
    ],
    ids=["ap", "slot", "2d", "nested", "scalar", "struct", "cell-of-struct", "struct-of-cell"],
)
def test_containers_are_stacked(save_workspace, workspace, axes):
    path = save_workspace(**workspace, S=S)
    assert_capture(path, axes=axes)
    with open_slots(path, axes=axes) as file:
        np.testing.assert_array_equal(file[1:3].y, Y.transpose(3, 2, 0, 1)[1:3])


def test_struct_array_supplies_every_role(save_workspace):
    ap = build_struct_array(
        rx=split_by_ap(), S=[S] * AP_COUNT, beta=list(GAIN.T), noise_power=[1, 2, 3, 4, 5, 6]
    )
    path = save_workspace(ap=ap)
    slots = assert_capture(path, y="ap.rx", axes="symbol,antenna,slot,ap")
    np.testing.assert_allclose(slots.gain[0], GAIN.T, rtol=1e-6)
    np.testing.assert_array_equal(slots.noise_power[0], [1, 2, 3, 4, 5, 6])
    np.testing.assert_array_equal(read_table(path, "gain"), GAIN)


def test_single_elements_are_selected_by_subscript(save_workspace):
    path = save_workspace(data=build_cell([Y, "note", S]), run=build_struct_array(p=[2 * S, S]))
    assert_capture(path, y="data{1}", pilots="data{3}")
    assert_capture(path, y="data{1}", pilots="run(2).p")


def test_real_first_element_is_promoted_to_complex(save_workspace):
    elements = [np.zeros(Y.shape[:3]), *PER_SLOT[1:]]
    slots = load_slots(save_workspace(Y=build_cell(elements), y=np.ones((7, 3)), S=S), axes=AXES)
    np.testing.assert_array_equal(slots.y, np.stack(elements).transpose(0, 3, 1, 2))


@pytest.mark.parametrize(
    ("index", "element", "message"),
    [
        (2, Y[:, :1, 0], r"Y\{3\} \(7×1×5\) differs in size from Y\{1\} \(7×2×5\)"),
        (2, np.empty((0, 0)), r"Y\{3\} is empty"),
        (0, np.empty((0, 0)), r"Y\{1\} is empty"),
        (5, "offline", r"Y\{6\} holds text"),
        (1, {"a": 1}, r"Y\{2\} holds a cell or struct array"),
    ],
)
def test_ragged_cell_array_error_names_the_element(save_workspace, index, element, message):
    elements = split_by_ap()
    elements[index] = element
    with pytest.raises(InputError, match=message):
        load_slots(save_workspace(Y=build_cell(elements), S=S))


def test_ragged_struct_array_error_names_the_element(save_workspace):
    path = save_workspace(ap=build_struct_array(Y=[Y[..., 0], Y[:3, ..., 0]]), S=S)
    with pytest.raises(InputError, match=r"ap\(2\)\.Y \(3×2×6\) differs in size"):
        load_slots(path)


def test_ragged_capture_is_not_replaced_by_a_loop_variable(save_workspace):
    path = save_workspace(Y=build_cell([Y[..., 0], Y[:, :1, :, 0]]), y=Y[..., 0], S=S)
    with pytest.raises(InputError, match='y="Y" or y="y"'):
        load_slots(path)


def test_pilots_that_differ_between_slots_are_rejected(save_workspace):
    slot = build_struct_array(Y=PER_SLOT[:2], S=[S, -S])
    with pytest.raises(InputError, match=r"slot\(2\)\.S in .* differs from slot\(1\)\.S"):
        load_slots(save_workspace(slot=slot))
    with pytest.raises(InputError, match=r'pilots="slot\.S"'):
        load_slots(save_workspace(slot=slot, S=-S))


def test_unused_arrays_are_neither_loaded_nor_limited(save_workspace, monkeypatch):
    monkeypatch.setattr(base, "MAX_VALUES", 2**12)
    unused = np.zeros((2**11, 2**10))
    path = save_workspace(unused=unused, capture={"before": unused, "Y": Y, "S": S})
    tracemalloc.start()
    try:
        assert_capture(path)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < unused.nbytes / 2
    with pytest.raises(InputError, match=r"unused \(2048×1024\) .* the limit is 4,096"):
        read_table(f"{path}:unused")


def test_version_73_cell_array_is_streamed(tmp_path, monkeypatch):
    write_mat73(tmp_path / "w.mat", {"Y": build_cell(split_by_ap())})
    monkeypatch.setattr(base, "MAX_VALUES", Y.size // 2)
    with ExitStack() as stack:
        variable = find_in_file(tmp_path / "w.mat", "y", stack)
        np.testing.assert_array_equal(variable.read(2, slice(3, 5)), Y[..., 3:].swapaxes(2, 3))
        np.testing.assert_array_equal(variable.read(3, slice(1, 3)), Y[:, :, 1:3].swapaxes(2, 3))


def test_invalid_type_code_raises_input_error(tmp_path):
    path = tmp_path / "w.mat"
    scipy.io.savemat(path, {"Y": Y, "S": S})
    content = bytearray(path.read_bytes())
    content[184] = 0
    path.write_bytes(content)
    with pytest.raises(InputError, match=r"damaged \(unknown data type 0\)"):
        load_slots(path, axes=AXES)


def test_corrupted_bytes_raise_only_input_error(tmp_path):
    path = tmp_path / "w.mat"
    fields = {"c": build_cell([S[:1, :2], S[1:2, :2]]), "m": scipy.sparse.csc_array(np.eye(2))}
    write_mat5(path, {"w": fields})
    original, error_count = path.read_bytes(), 0
    for offset in range(124, len(original), 3):
        path.write_bytes(original[:offset] + b"\x7f" + original[offset + 1 :])
        error_count += 1
        with suppress(InputError):
            read_table(f"{path}:w.c")
            read_table(f"{path}:w.m")
            error_count -= 1
    assert error_count > 30


def test_corrupted_compressed_values_are_detected(tmp_path):
    path = tmp_path / "w.mat"
    element = bytearray(zlib.compress(encode_mat5_matrix("w", {"S": S, "Y": Y}, "<"), level=0))
    element[400] ^= 1
    write_mat5(path, {})
    path.write_bytes(path.read_bytes() + struct.pack("<II", 15, len(element)) + element)
    with pytest.raises(InputError, match="incorrect data check"):
        read_table(path, "pilots")
