import json

import numpy as np
import pytest

from cfdetect import OffsetRange, detect
from cfdetect.cli.main import main, parse_command_line
from cfdetect.cli.offset_options import build_offset_range
from cfdetect.cli.options import build_scenario
from cfdetect.errors import InputError
from cfdetect.files import load_slots, read_table, writer
from cfdetect.files.decisions import write_decisions
from cfdetect.scenario import PRESETS, TYPICAL_FAULTS


def parse_offset_range(options):
    return build_offset_range(parse_command_line(f"detect a --out b {options}".split()))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("", "auto"),
        ("--pilot-domain frequency", "auto"),
        ("--no-offset-search", None),
        (
            "--delay-symbols -1 2 --integer-delays --frequency-offset-cycles -5e-1 -.25",
            OffsetRange("time", (-1, 2), 0, (-0.5, -0.25), True),
        ),
        ("--pilot-domain frequency --delay-spread-symbols 2", OffsetRange("frequency", (0, 0), 2)),
    ],
)
def test_options_build_range(options, expected):
    assert parse_offset_range(options) == expected


@pytest.mark.parametrize("options", ["--no-offset-search --delay-symbols 0 1", "--integer-delays"])
def test_conflicting_options_are_rejected(options):
    with pytest.raises(InputError, match="--delay-symbols"):
        parse_offset_range(options)


@pytest.mark.parametrize("preset", PRESETS)
def test_link_faults_apply_to_every_preset(preset):
    scenario = build_scenario(parse_command_line(["evaluate", preset, "--link-faults"]))
    assert scenario.dead_ap_prob == TYPICAL_FAULTS["dead_ap_prob"]
    assert bool(scenario.timing_offset_cycles) == (preset not in ("asynchronous", "wideband"))


def test_outputs_hold_offsets_and_channels(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    sizes = "--set num_users=30 --set num_aps=4 --set pilot_length=20"
    assert main(f"simulate asynchronous {sizes} --slots 5 --out s.h5".split()) == 0
    slots, offset_range = load_slots("s.h5"), OffsetRange(delay_symbols=(0, 4))
    assert slots.delay_symbols.shape == (5, 30)
    options = {"detector": "correlation", "offset_range": offset_range, "estimate_channels": True}
    threshold = float(
        np.quantile(detect(slots.y, slots.pilots, threshold=0, **options).scores, 0.9)
    )
    expected = detect(slots.y, slots.pilots, threshold=threshold, **options)
    command = f"detect s.h5 --detector correlation --threshold {threshold} --delay-symbols 0 4"
    for output in ("a.csv", "a.npz --estimate-channels"):
        assert main(f"{command} --out {output}".split()) == 0
    assert "Searched offsets: time domain, delay 0 to 4 symbols" in capsys.readouterr().out
    delays = np.loadtxt("a.csv", delimiter=",", skiprows=1)[:, 3]
    np.testing.assert_allclose(delays, expected.delay_symbols[expected.active], atol=1e-4)
    with np.load("a.npz") as stored:
        assert OffsetRange.from_dict(json.loads(stored["offset_range"].item())) == offset_range
        np.testing.assert_array_equal(stored["delay_symbols"], expected.delay_symbols)
        channel = expected.channel[stored["slot_from_0"], :, stored["user_from_0"]]
        np.testing.assert_array_equal(stored["channel"], channel)
        assert len(channel) == expected.active.sum()


@pytest.mark.parametrize("detection_count", [0, 3])
@pytest.mark.parametrize(("name", "max_mat5_bytes"), [("d.h5", 0), ("d.mat", 0), ("d.mat", 2**20)])
def test_channels_are_written_in_every_format(
    tmp_path, monkeypatch, name, max_mat5_bytes, detection_count
):
    monkeypatch.setattr(writer, "MAX_MAT5_BYTES", max_mat5_bytes)
    scores = np.arange(12, dtype=np.float32).reshape(4, 3)
    batches = [
        {
            "scores": part,
            "active": part < detection_count,
            "channel": np.ones((2, 5, 3, 2), np.complex64),
        }
        for part in (scores[:2], scores[2:])
    ]
    write_decisions(tmp_path / name, batches, 4)
    np.testing.assert_array_equal(read_table(f"{tmp_path / name}:scores"), scores)
    if detection_count:
        assert read_table(f"{tmp_path / name}:user_from_0").ravel().tolist() == [0, 1, 2]
