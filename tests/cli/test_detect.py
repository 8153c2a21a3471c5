from pathlib import Path

import numpy as np
import pytest
import scipy.io

from cfdetect import Scenario, Simulator
from cfdetect.cli.file_options import check_outputs
from cfdetect.cli.main import main
from cfdetect.detection.pipeline import detect
from cfdetect.detectors.classical.pooled import PooledDetector
from cfdetect.errors import InputError
from cfdetect.files import load_slots, read_table, save_slots

SIZES = {"num_aps": 6, "num_antennas": 2, "num_users": 50, "pilot_length": 20}
DETECT_COMMAND = "detect capture.mat --detector pooled --false-alarm 1e-2"


@pytest.fixture
def slots(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    slots = Simulator(Scenario(**SIZES), seed=3, stream="test").draw(300)
    scipy.io.savemat("capture.mat", {"Y": slots.y.transpose(2, 3, 1, 0), "S": slots.pilots})
    return slots


def run_command(command):
    return main(command.split())


@pytest.mark.parametrize("name", ["s.npz", "s.npy", "s.mat", "s.mat --mat73", "s.h5"])
def test_simulate_writes_the_test_stream(slots, name):
    sizes = " ".join(f"--set {field}={size}" for field, size in SIZES.items())
    assert run_command(f"simulate paper {sizes} --slots 300 --seed 3 --out {name}") == 0
    actual = load_slots(name.split()[0])
    for array, values in vars(slots).items():
        np.testing.assert_array_equal(getattr(actual, array), values)


def test_output_formats_match_python_api(slots):
    expected = detect(slots.y, slots.pilots, 1e-2, "pooled")
    for out in ("a.csv --number-from 1", "a.npz", "a.mat"):
        assert run_command(f"{DETECT_COMMAND} --out {out}") == 0
    header = "slot_from_1,user_from_1,score,delay_symbols,frequency_offset_cycles\n"
    assert Path("a.csv").read_text().startswith(header)
    np.testing.assert_array_equal(read_table("a.csv")[:, :2], np.argwhere(expected.active) + 1)
    with np.load("a.npz") as npz:
        for stored in (npz, scipy.io.loadmat("a.mat")):
            np.testing.assert_array_equal(stored["scores"], expected.scores)
            np.testing.assert_array_equal(stored["active"], expected.active)
            assert stored["threshold"] == expected.threshold


def test_labelled_threshold_is_saved_and_reused(slots):
    save_slots("labelled.h5", slots)
    assert (
        run_command(
            f"{DETECT_COMMAND} --calibration labelled.h5 --save-threshold t.json --out a.csv"
        )
        == 0
    )
    assert run_command(f"{DETECT_COMMAND} --threshold t.json --out b.npz") == 0
    decisions = read_table("b.npz:active")
    assert decisions[~slots.active].mean() == pytest.approx(1e-2, rel=0.01)
    np.testing.assert_array_equal(read_table("a.csv")[:, :2], np.argwhere(decisions))


def test_transposed_decoys_are_read_from_file(slots):
    decoys = Scenario(**SIZES).unassigned_pilots(30)
    np.save("unassigned.npy", decoys.T)
    assert run_command(f"{DETECT_COMMAND} --decoys unassigned.npy --out a.npz") == 0
    expected = detect(slots.y, slots.pilots, 1e-2, "pooled", decoys=decoys)
    assert read_table("a.npz:threshold") == expected.threshold


def test_detect_prints_layout_and_ap_outages(slots, capsys):
    y = slots.y.transpose(2, 3, 1, 0).copy()
    y[:, :, 4, :3] = np.nan
    scipy.io.savemat("capture.mat", {"Y": y, "S": slots.pilots})
    assert run_command(f"{DETECT_COMMAND} --out a.csv") == 0
    output = capsys.readouterr().out
    assert "Y (20×2×6×300) as y [symbol,antenna,ap,slot]" in output
    assert "AP 4 in 3" in output


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (f"{DETECT_COMMAND} --out ./capture.mat", "is an input"),
        (f"{DETECT_COMMAND} --out link.mat", "is an input"),
        (f"{DETECT_COMMAND} --pilots wrong.npz:S --out wrong.npz", "is an input"),
        (f"{DETECT_COMMAND} --save-threshold a.csv --out a.csv", "two outputs"),
        (f"{DETECT_COMMAND} --pilots wrong.npz --out a.csv", "fit once conjugated"),
        (f"{DETECT_COMMAND} --out a.txt", "must end in"),
        (f"{DETECT_COMMAND} --save-site s.npz --out a.csv", "needs --detector adaptive"),
        (f"{DETECT_COMMAND} --calibration capture.mat --out a.csv", "needs labels"),
        (f"{DETECT_COMMAND} --axes symbol,antena --out a.csv", "did you mean 'antenna'"),
        ("detect missing.mat --detector pooled --out a.csv", "no such file"),
        ("simulate paper --slots 0 --out s.npz", "at least 1"),
        ("simulate paper --slots 2 --set pilots=wrong.npz --out wrong.npz", "is an input"),
        ("simulate paper --slots 1e13 --set num_aps=2 --out s.npz", "GB free"),
    ],
)
def test_invalid_input_prints_one_line_and_writes_nothing(slots, capsys, command, message):
    np.savez("wrong.npz", S=slots.pilots.conj())
    Path("link.mat").symlink_to("capture.mat")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert run_command(command) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_default_detector_needs_no_options(slots):
    assert run_command("detect capture.mat --false-alarm 1e-2 --out a.npz") == 0
    decisions = read_table("a.npz:active")
    assert decisions[slots.active].mean() > 0.99
    assert 1e-2 / 1.5 < decisions[~slots.active].mean() < 1e-2 * 1.5


def test_side_information_is_read_from_file_and_options(slots):
    np.save("beta.npy", slots.gain.transpose(2, 1, 0))
    side_options = "--gain beta.npy --noise-power 1 --activity-prob 0.1"
    assert (
        run_command(f"{DETECT_COMMAND} --detector moment-matching {side_options} --out a.npz") == 0
    )
    assert read_table("a.npz:active")[slots.active].mean() > 0.99


def test_detect_adapts_by_name_but_not_from_profile(slots, monkeypatch):
    class AdaptiveStub(PooledDetector):
        slot_count = 0

        def adapt(self, y, pilots):
            self.slot_count += len(y)

        def save(self, path):
            np.savez(path, slot_count=self.slot_count)

    site = AdaptiveStub()
    monkeypatch.setattr("cfdetect.detectors.registry.load_detector", lambda spec: site)
    assert (
        run_command(f"{DETECT_COMMAND} --detector adaptive --save-site site.npz --out a.csv") == 0
    )
    assert run_command(f"{DETECT_COMMAND} --detector site.npz --out b.csv") == 0
    assert site.slot_count == read_table("site.npz").item() == 300


def test_check_outputs_accepts_values_longer_than_max_path(slots):
    probabilities = ",".join(["0.125"] * 200)
    check_outputs(["capture.mat"], [probabilities, None, 1.5])
    with pytest.raises(InputError, match="is an input"):
        check_outputs(["capture.mat"], [probabilities, "capture.mat:S"])


def test_detect_removes_and_reports_receiver_impairments(slots, capsys):
    y = slots.y + np.complex64(50 + 20j)
    y[:7, 4] = 30
    save_slots("impaired.h5", slots.replace(y=y))
    assert run_command("detect impaired.h5 --detector correlation --threshold 1 --out a.npz") == 0
    output = capsys.readouterr().out
    assert "Removed a DC offset" in output
    assert "AP 4 in 7" in output
    expected = detect(y, slots.pilots, detector="correlation", threshold=1.0)
    np.testing.assert_array_equal(read_table("a.npz:scores"), expected.scores)
