import platform
import subprocess
import sys

import pytest

MIRRORED_SCRIPT = """
import keras, numpy as np, tensorflow as tf
tf.config.set_visible_devices([], "GPU")
cpu = tf.config.list_physical_devices("CPU")[0]
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
from cfdetect import Scenario, Simulator
from cfdetect.models import build_cnn, build_unfolded, load_model
from cfdetect.training import train_cnn, train_unfolded
from cfdetect.training.devices import describe_devices

scenario = Scenario(num_aps=3, num_antennas=2, num_users=11, pilot_length=5)
mirrored = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])

def train(strategy, path, steps):
    with strategy.scope():
        model = build_cnn(scenario, 0, filters=(4,), units=(7,), batch_norm="none",
                          input_scaling="per-ap", mixed_precision=False)
    history = train_cnn(model, path, 24 * steps, batch_size=24, validation_slots=96,
                        false_alarm=0.2, progress=False)
    return load_model(path).get_weights(), history[-1]

train(mirrored, "two.keras", 3)
two, metrics = train(mirrored, "two.keras", 7)
one, expected = train(tf.distribute.get_strategy(), "one.keras", 7)
for actual_weight, expected_weight in zip(two, one):
    np.testing.assert_allclose(actual_weight, expected_weight, atol=1e-5)
for name in ("val_loss", "val_miss_rate"):
    np.testing.assert_allclose(metrics[name], expected[name], rtol=1e-3)

with mirrored.scope():
    model = build_cnn(scenario, 0, filters=(4,), units=(7,))
train_cnn(model, "normalised.keras", 2000, batch_size=1000, validation_slots=96, progress=False)
assert describe_devices(model).startswith("Training on CPU:0, CPU:1")
y, _ = next(iter(Simulator(scenario).dataset(2000)))
np.testing.assert_allclose(np.std(model(y)), np.std(model(y, training=True)), rtol=0.1)

losses = []
for strategy in (mirrored, tf.distribute.get_strategy()):
    with strategy.scope():
        model = build_unfolded(scenario, 0, screening_depth=1, depth=1, exact_depth=2, width=2)
    history = train_unfolded(model, f"{len(losses)}.keras", 120, validation_slots=40,
                             false_alarm=0.2, progress=False)
    losses.append(history[-1]["val_loss"])
np.testing.assert_allclose(*losses, rtol=0.02)
"""


@pytest.mark.slow
def test_mirrored_training_matches_single_device(tmp_path):
    """Only replicas that see different halves of a batch take the step that one device takes."""
    (tmp_path / "mirrored.py").write_text(MIRRORED_SCRIPT)
    subprocess.run([sys.executable, "mirrored.py"], cwd=tmp_path, check=True)


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="oneDNN is enabled only on x86-64")
@pytest.mark.parametrize("user_setting", [None, "0"])
def test_onednn_is_enabled_unless_disabled_by_user(user_setting, monkeypatch):
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL")
    monkeypatch.delenv("TF_ENABLE_ONEDNN_OPTS")
    if user_setting:
        monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", user_setting)
    command = [sys.executable, "-c", "import cfdetect, tensorflow"]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert ("oneDNN custom operations are on" in log) == (user_setting is None)
