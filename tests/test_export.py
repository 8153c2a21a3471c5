import subprocess
import sys

import keras
import numpy as np
import pytest

from cfdetect import InputError, Scenario, Simulator, calibrate, load_detector
from cfdetect.cli.main import main
from cfdetect.export import export_model
from cfdetect.models import build_cnn
from cfdetect.slots import convert_to_real

SMALL = Scenario(num_aps=3, num_antennas=2, num_users=11, pilot_length=5)
OPTIONS = {"filters": (6, 4), "units": (7,), "batch_norm": "paper", "input_scaling": "per-ap"}

LOADER_SCRIPTS = {
    "savedmodel": """
import tensorflow as tf
loaded = tf.saved_model.load("exported")
run = loaded.signatures["serving_default"]
""",
    "onnx": """
import onnxruntime
session = onnxruntime.InferenceSession("exported")
run = lambda **inputs: dict(zip(["scores", "active"], session.run(["scores", "active"], inputs)))
""",
    "litert": """
from ai_edge_litert.interpreter import Interpreter
run = Interpreter("exported").get_signature_runner()
""",
}
CNN_CHECK_SCRIPT = """
import sys, numpy as np
case = np.load("case.npz")
for count in (9, 1, 4):
    outputs = run(y=case["y"][:count])
    scores, active = np.asarray(outputs["scores"]), np.asarray(outputs["active"])
    assert (scores.dtype, active.dtype) == (np.float32, bool)
    np.testing.assert_allclose(scores, case["scores"][:count], atol=1e-4)
    np.testing.assert_array_equal(active, scores > 0.125)
assert "cfdetect" not in sys.modules
"""


@pytest.mark.slow
@pytest.mark.parametrize("format", LOADER_SCRIPTS)
def test_exported_cnn_scores_in_float32_without_cfdetect(format, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("cfdetect.models.cnn.select_dtype_policy", lambda: "mixed_bfloat16")
    build_cnn(SMALL, 0, **OPTIONS).save("cnn.keras")
    y = convert_to_real(Simulator(SMALL).draw(9).y)
    y[2, 1] = 0
    np.savez("case", y=y, scores=build_cnn(SMALL, 0, mixed_precision=False, **OPTIONS)(y))
    assert main(f"export cnn.keras --format {format} --out exported --threshold 0.125".split()) == 0
    subprocess.run([sys.executable, "-c", LOADER_SCRIPTS[format] + CNN_CHECK_SCRIPT], check=True)


@pytest.mark.slow
def test_export_preserves_dtype_policies(tmp_path, monkeypatch):
    monkeypatch.setattr("cfdetect.models.cnn.select_dtype_policy", lambda: "mixed_bfloat16")
    model = build_cnn(SMALL, 0, **OPTIONS)
    before = [layer.compute_dtype for layer in model.layers]
    export_model(model, tmp_path / "exported")
    assert [layer.compute_dtype for layer in model.layers] == before


@pytest.mark.slow
@pytest.mark.parametrize("format", ["onnx", "litert"])
def test_unsupported_operation_raises_input_error(format, tmp_path):
    y = keras.Input((3, 5, 2, 2))
    model = keras.Model(y, keras.ops.reshape(keras.ops.cholesky(y), (-1, 60)))
    with pytest.raises(InputError, match="cannot run this model"):
        export_model(model, tmp_path / "exported", format)
    assert not list(tmp_path.iterdir())


def test_arguments_are_validated_before_model_is_loaded(tmp_path):
    for message, arguments in {
        "did you mean 'onnx'": (tmp_path / "new", "onxx"),
        "exists: remove it": (tmp_path, "savedmodel"),
        "another file extension": (tmp_path / "cnn.keras", "onnx"),
        "threshold must be": (tmp_path / "new", "onnx", np.nan),
    }.items():
        with pytest.raises(InputError, match=message):
            export_model(tmp_path / "cnn.keras", *arguments)


UNFOLDED_CHECK_SCRIPT = """
import sys, numpy as np
for name in ("small", "large"):
    case = np.load(f"{name}.npz")
    for count in (6, 1):
        outputs = run(y=case["y"][:count], pilots=case["pilots"])
        scores = np.asarray(outputs["scores"])
        np.testing.assert_allclose(scores, case["scores"][:count], atol=0.02)
        np.testing.assert_array_equal(outputs["active"], scores > case["threshold"])
assert "cfdetect" not in sys.modules
"""


@pytest.mark.slow
@pytest.mark.parametrize("format", LOADER_SCRIPTS)
def test_exported_unfolded_has_dynamic_sizes_and_stored_threshold(format, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cases = {"small": SMALL, "large": Scenario.preset("short")}
    slots = {name: Simulator(scenario).draw(6) for name, scenario in cases.items()}
    threshold = calibrate(slots["large"], 0.05)
    threshold.save("threshold.json")
    for name, case_slots in slots.items():
        arrays = {
            "y": convert_to_real(case_slots.y),
            "pilots": convert_to_real(case_slots.pilots),
            "threshold": threshold,
        }
        np.savez(name, scores=load_detector("unfolded").score_slots(case_slots), **arrays)
    command = f"export unfolded --format {format} --out exported --threshold threshold.json"
    assert main(command.split()) == 0
    subprocess.run(
        [sys.executable, "-c", LOADER_SCRIPTS[format] + UNFOLDED_CHECK_SCRIPT], check=True
    )
    with pytest.raises(InputError, match="set for detector 'unfolded', not 'cnn'"):
        export_model("cnn", "other", format, "threshold.json")
