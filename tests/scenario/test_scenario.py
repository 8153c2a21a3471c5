import json
import pickle
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cfdetect import InputError, Scenario
from cfdetect.scenario import PRESETS, TYPICAL_FAULTS


@pytest.mark.parametrize(
    "scenario",
    [
        *map(Scenario.preset, PRESETS),
        Scenario(path_loss=[30, 35], **TYPICAL_FAULTS),
        Scenario().replace(pilots=[[1, 1j, 0.1], [2, -1, 3]], activity_prob=[0, 0.5, 1]),
        Scenario().replace(measured_snr_db=np.arange(6).reshape(3, 2)),
    ],
)
def test_scenario_save_and_load_round_trip(scenario, tmp_path):
    scenario.save(tmp_path / "site.json")
    loaded = Scenario.load(tmp_path / "site.json")
    assert (loaded, hash(loaded)) == (scenario, hash(scenario))
    np.testing.assert_array_equal(loaded.build_pilot_matrix(), scenario.build_pilot_matrix())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_partial_json_file_inherits_preset(encoding, tmp_path):
    (tmp_path / "site.json").write_text('{"preset": "urban",\r\n"num_aps": 8.0}', encoding)
    assert Scenario.load(tmp_path / "site.json") == Scenario.preset("urban", num_aps=8)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"num_ap": 3}', "did you mean 'num_aps'"),
        ('{"num_aps": 3, "num_aps": 4}', "num_aps"),
        ('{"num_aps": 0}', "at least 1"),
        ('{"num_aps": 2.5}', "an integer"),
        ('{"activity_prob": NaN}', "between 0 and 1"),
        ('{"activity_prob": [0.1, 0.2]}', "activity_prob has 2"),
        ('{"target_snr_db": 6}', "set outage"),
        ('{"site_seed": 1}', "fixed_site"),
        ('{"pilot_family": "zadoff-chu", "pilot_length": 12}', "only 110 distinct"),
        ('{"pilot_family": "qpsk", "pilot_length": 3}', "only 16 distinct"),
        ('{"pilot_family": "dft", "dft_size": 64}', "raise dft_size"),
        ('{"num_aps": 1000, "num_users": 20000}', "the limit is"),
        ('{"format_version": 2}', "upgrade cfdetect"),
        ('{"preset": "urban", "carrier_ghz": 3.5}', "carrier_ghz=3.5 has no effect"),
        ("[1]", "one JSON object"),
        ("{", "not a valid JSON"),
    ],
)
def test_invalid_scenario_error_names_cause(text, message, tmp_path):
    (tmp_path / "site.json").write_text(text)
    with pytest.raises(InputError, match=message):
        Scenario.load(tmp_path / "site.json")


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=1), inner),
    max_leaves=8,
)


@settings(max_examples=400)
@given(st.sampled_from([*Scenario().to_dict(), "preset"]), VALUES)
def test_arbitrary_json_loads_or_raises_input_error(field, value):
    with suppress(InputError):
        scenario = Scenario.from_dict({field: value})
        assert Scenario.from_dict(json.loads(json.dumps(scenario.to_dict()))) == scenario


def test_path_loss_coefficients():
    (coefficients,) = Scenario().compute_path_loss_coefficients()
    assert coefficients == pytest.approx((32.4 + 20 * np.log10(1.9), 23))
    ((intercept, slope),) = Scenario(path_loss="macro").compute_path_loss_coefficients()
    assert intercept + 3 * slope == pytest.approx(128.1)


@pytest.mark.parametrize("depth", [100, 5000, 40_000, 200_000])
@pytest.mark.parametrize("key", ["num_aps", "activity_prob", "pilots", "preset", "format_version"])
def test_deeply_nested_json_raises_input_error(key, depth, tmp_path):
    (tmp_path / "site.json").write_text(f'{{"{key}": {"[" * depth}{"]" * depth}}}')
    with pytest.raises(InputError):
        Scenario.load(tmp_path / "site.json")


@pytest.mark.parametrize(
    ("fields", "unused_field"),
    [
        ({"path_loss": "urban"}, {"carrier_ghz": 3.5}),
        ({"path_loss": "macro"}, {"carrier_ghz": 3.5}),
        ({"path_loss": (30, 35)}, {"carrier_ghz": 3.5}),
        ({"measured_snr_db": np.ones((2, 20))}, {"carrier_ghz": 3.5}),
        ({"measured_snr_db": np.ones((2, 20))}, {"shadowing_db": 2.0}),
        ({"measured_snr_db": np.ones((2, 20))}, {"noise_dbm": -90.0}),
        ({"pilots": np.ones((40, 200))}, {"pilot_seed": 3}),
    ],
)
def test_unused_field_is_rejected_unless_stored(fields, unused_field):
    scenario, (name,) = Scenario(**fields), unused_field
    with pytest.raises(InputError, match=f"{name}=.* has no effect"):
        Scenario(**fields, **unused_field)
    with pytest.raises(InputError, match=f"{name}=.* has no effect"):
        scenario.replace(**unused_field)
    stored = scenario.to_dict() | unused_field
    assert Scenario.from_dict(stored).replace(num_antennas=2).to_dict() == stored | {
        "num_antennas": 2
    }


def test_replacing_path_loss_rejects_inherited_carrier():
    with pytest.raises(InputError, match=r"carrier_ghz=3\.5 has no effect with path_loss=macro"):
        Scenario(carrier_ghz=3.5).replace(path_loss="macro")


def test_preset_accepts_replacement_of_its_link_budget():
    scenario = Scenario.preset("urban", measured_snr_db=np.ones((2, 3)), target_snr_db=None)
    assert (scenario.num_aps, scenario.path_loss) == (3, "urban")


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("paper", {"num_aps": 6, "num_antennas": 2, "num_users": 40}),
        ("paper", {"pilot_length": 16}),
        ("crowded", {"num_users": 40}),
        ("short", {"num_antennas": 2, "num_users": 600}),
        ("urban", {"num_aps": 8}),
    ],
)
def test_description_names_chosen_preset(name, fields, tmp_path):
    scenario = Scenario.preset(name, **fields)
    scenario.save(tmp_path / "site.json")
    Scenario.preset(name).save(tmp_path / "preset.json")
    copies = [
        scenario,
        Scenario.preset(name).replace(**fields),
        Scenario.from_dict({"preset": name, **fields}),
        Scenario.load(tmp_path / "site.json"),
        Scenario.load(tmp_path / "preset.json").replace(**fields),
        pickle.loads(pickle.dumps(scenario)),
    ]
    expected = ", ".join([name, *(f"{key}={value}" for key, value in fields.items())])
    assert {each.describe() for each in copies} == {expected}
    unnamed = Scenario(**PRESETS[name] | fields)
    assert (scenario, hash(scenario)) == (unnamed, hash(unnamed))
    assert json.dumps(scenario.to_settings()) == json.dumps(unnamed.to_settings())


def test_description_infers_preset_from_majority_of_settings():
    assert Scenario(num_antennas=2, num_users=40).describe().startswith("paper, ")
    assert Scenario(**PRESETS["urban"] | {"num_users": 40}).describe() == "urban, num_users=40"


def test_paths_expand_home_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    Scenario(num_aps=2).save("~/site.json")
    assert Scenario.load("~/site.json") == Scenario.load(tmp_path / "site.json")
