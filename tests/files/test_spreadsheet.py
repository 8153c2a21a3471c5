import csv

import numpy as np
import pytest
import scipy.io
import scipy.linalg
from hypothesis import given, settings
from hypothesis import strategies as st

from cfdetect.errors import InputError
from cfdetect.files import read_table, write_csv

REAL = [[-5.25, 9.0, 0.5, 1e-7], [12.0, -0.5, 3.75, -20.5]]
COMPLEX = [[1 + 2j, -0.5 - 0.25j], [1j, 3]]


def read_text(directory, text, encoding="utf-8"):
    path = directory / "table.csv"
    path.write_bytes(text.encode(encoding))
    return read_table(path)


@pytest.mark.parametrize(
    "text",
    [
        "-5.25,9,0.5,1e-7\n12,-0.5,3.75,-20.5",
        "\ufeff-5.25,9,0.5,1E-07\r\n12,-0.5,3.75,-20.5\r\n",
        "sep=;\nGains;2024;;\n;;;\na;b;c;d\n-5,25;9;0,5;1,0E-07\n\n12;-0,5;3,75;-20,5\n;;;\n",
        "a\tb\tc\td\r−5.25\t9\t0.5\t1e-7\r12\t-0.5\t3.75\t-20.5\r",
        '"-5,25","9","0,5","1e-7",\n"12","-0,5","3,75","-20,5",\n',
        "% saved with -ascii\n  -5.25e+00   9   0.5  1e-7\n   12  -0.5   3.75  -20.5\n",
        ",0,1,2,3\n0,-5.25,9,0.5,1e-7\n1,12,-0.5,3.75,-20.5\n",
        "0,1,2,3\n-5.25,9,0.5,1e-7\n12,-0.5,3.75,-20.5\n",
        "ap,a,b,c,d\nroof,-5.25,9,0.5,1e-7\nyard,12,-0.5,3.75,-20.5\n",
    ],
)
def test_real_table_formats(tmp_path, text):
    table = read_text(tmp_path, text)
    assert table.dtype == float
    assert table.tolist() == REAL


@pytest.mark.parametrize(
    "text",
    [
        "1+2i,-0.5-0.25i\n0+1i,3+0i",
        "1 + 2i;-0,5 - 0,25i\ni;3",
        " (1.0e+00+2.0e+00j) (-5e-01+-2.5e-01j)\n (0+1j) (3+0j)",
        "1+2*I,-0.5-0.25J\n1i,3",
    ],
)
def test_complex_number_formats(tmp_path, text):
    assert read_text(tmp_path, text).tolist() == COMPLEX


def format_rows(*rows):
    return "\n".join(",".join(map(str, row)) for row in rows if len(row))


def draw_table(kind):
    values = np.random.default_rng(0).standard_normal((9, 6, 2))
    tables = {"complex": values @ [1, 1j], "real": values[..., 0], "labels": values[..., 0] > 1}
    return np.sign(values[..., 0]).astype(int) if kind == "binary" else tables[kind] * 1


@pytest.mark.parametrize("kind", ["complex", "real", "binary", "labels"])
@pytest.mark.parametrize(
    "index", [range(9), range(1, 10), np.arange(9) / 1e6, 1.7e9 + np.arange(9) ** 2]
)
def test_index_column_is_dropped_under_any_header(tmp_path, kind, index):
    table = draw_table(kind)
    body = [[key, *row] for key, row in zip(index, table, strict=True)]
    names = [f"u{user}" for user in range(6)]
    headers = [[corner, *names] for corner in ("n", "t", "i", "", "Zeit [s]", "Unnamed: 0")]
    for header in (*headers, [], names, ["", *range(6)], ["n", *range(1, 7)], range(7), range(6)):
        np.testing.assert_array_equal(read_text(tmp_path, format_rows(header, *body)), table)


@pytest.mark.parametrize("kind", ["complex", "real", "binary", "labels"])
@pytest.mark.parametrize("header", [range(6), range(1, 7), np.arange(6.0)])
def test_numeric_header_is_dropped(tmp_path, kind, header):
    table = draw_table(kind)
    np.testing.assert_array_equal(read_text(tmp_path, format_rows(header, *table)), table)


@pytest.mark.parametrize(
    ("header", "table"),
    [
        ([], scipy.linalg.hadamard(8)),
        ([], scipy.linalg.dft(8)),
        ([], np.eye(8)[::-1]),
        ([], np.arange(40).reshape(8, 5)),
        ([], np.c_[np.arange(9), np.full(9, 5)]),
        ([], np.c_[np.arange(-90, -45, 5), draw_table("real") - 70]),
        (["x", "y"], np.c_[np.arange(9), draw_table("real")[:, 0]]),
        (["slot_from_0", "user_from_0", "score"], [[0, 0, 5], [0, 1, 6], [1, 0, 7]]),
        (["u0", "u1", "u2"], [[1, 5, 2], [2, 0, 7], [3, 4, 4]]),
    ],
)
def test_data_that_resembles_an_index_is_kept(tmp_path, header, table):
    np.testing.assert_array_equal(read_text(tmp_path, format_rows(header, *table)), table)


@pytest.mark.parametrize(
    "patterns",
    [
        *("re{} im{}", "real_{} imag_{}", "I{} Q{}", "u{}_re u{}_im", "Re(u{}) Im(u{})"),
        *("re im", "I Q", "S{}Real S{}Imag", "{}.r {}.i"),
    ],
)
@pytest.mark.parametrize("order", [np.arange(12), np.arange(12).reshape(6, 2).T.ravel()])
def test_labelled_parts_are_joined(tmp_path, patterns, order):
    table = draw_table("complex")
    labels = np.array([pattern.format(user) for user in range(6) for pattern in patterns.split()])
    labels, parts = labels[order], table.view(float)[:, order]
    indexed = [[index, *row] for index, row in enumerate(parts)]
    for text in (
        format_rows(labels, *parts),
        "# " + format_rows(labels, *parts),
        format_rows(["n", *labels], *indexed),
        format_rows(labels, ["V"] * 12, *parts),
        format_rows([*labels, "n"], *np.roll(indexed, -1, axis=1)),
    ):
        np.testing.assert_array_equal(read_text(tmp_path, text), table)
    by_row = format_rows(*([label, *row] for label, row in zip(labels, parts.T, strict=True)))
    np.testing.assert_array_equal(read_text(tmp_path, by_row), table.T)


def test_long_format_is_pivoted(tmp_path):
    table = draw_table("complex")
    rows = [[n + 1, k, value.real, value.imag] for (n, k), value in np.ndenumerate(table)]
    text = format_rows(["symbol", "user", "re", "im"], *rows[::-1])
    np.testing.assert_array_equal(read_text(tmp_path, text), table)


def test_header_in_other_encoding_is_skipped(tmp_path):
    assert read_text(tmp_path, "Süd,Nord\n1,2\n", "cp1252").tolist() == [[1, 2]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1x,2,3\n4,5,6", "line 1 has '1x'"),
        ("a,b\n#N/A,2\n3,4", "line 2 has '#N/A'"),
        ("1,,3\n4,5,6", "line 1 has ''"),
        ("1,(2.5)\n3,4", r"line 1 has '\(2.5\)'"),
        ("1,2,3\n4,5", "line 2 has 2 numbers"),
        ("1,234\t2\n3\t4", "decimals or thousands"),
        ("1.234;2,5\n3;4", "decimals or thousands"),
        ("0,1\n2.5,3\n4,5", r"line 1 \(0, 1\) could be an index or data"),
        ("10,7,2\n20,1,9\n30,5,4\n40,2,2", r"column 1 \(10, 20, ...\) could be an index"),
        ("id,a,b\n3,7,2\n1,1,9\n2,5,4", "column 1 .* out of order"),
        ("re0,im0,re1\n7,2,3", "'re1' has no matching"),
        ("re0,im0,power\n7,2,3", "'power' is not labelled as a real or imaginary part"),
        ("re0,im0,re1,im1\n7,2,3", "line 1 has 4 labels"),
        ("mag0,phase0\n7,2", "magnitudes and phases"),
        ("a,b\n", "no row of numbers"),
        ("\n", "no numbers"),
        ("1\0,\x002", "UTF-8"),
    ],
)
def test_malformed_or_ambiguous_table_raises(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_text(tmp_path, text)


@settings(max_examples=300)
@given(st.text('01.,;\t \n\r"+-eij(a#', max_size=30))
def test_arbitrary_text_gives_table_or_one_line_error(tmp_path_factory, text):
    try:
        table = read_text(tmp_path_factory.getbasetemp(), text)
    except InputError as error:
        assert "\n" not in str(error)
    else:
        assert table.ndim == 2
        assert table.size


def test_binary_tables(tmp_path):
    np.save(tmp_path / "a.npy", np.asfortranarray(REAL))
    np.savez(tmp_path / "b.npz", first=REAL, second=COMPLEX)
    scipy.io.savemat(tmp_path / "c.mat", {"Phi": COMPLEX, "other": REAL})
    assert read_table(tmp_path / "a.npy").tolist() == REAL
    assert read_table(f"{tmp_path}/b.npz:second").tolist() == COMPLEX
    assert read_table(tmp_path / "c.mat", "pilots").tolist() == COMPLEX
    with pytest.raises(InputError, match=r"first \(2×4\), second \(2×2\).*:VARIABLE"):
        read_table(tmp_path / "b.npz")


def test_write_csv_escapes_formulas(tmp_path):
    write_csv(tmp_path / "t.csv", ["=a", "b"], [["@x", -1.5], ["-1e-3", "a,b"], ["-2+3", " =1"]])
    rows = list(csv.reader((tmp_path / "t.csv").read_text().splitlines()))
    assert rows == [["'=a", "b"], ["'@x", "-1.5"], ["-1e-3", "a,b"], ["'-2+3", "' =1"]]
