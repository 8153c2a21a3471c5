import numpy as np
import pytest
import tensorflow as tf

from cfdetect import Scenario, layers
from tests.layers.inputs import SEED, build_indices, convert_to_db


def test_path_loss_with_height_and_min_distance():
    ap, users = tf.zeros((1, 1, 2)), tf.constant([[[0.0, 0.0], [3.0, 4.0]]])
    high = layers.PathLoss(30.0, 20.0, ap_height_m=12.0)(ap, users)
    np.testing.assert_allclose(high[0, 0], 30 + 20 * np.log10([12, 13]), rtol=1e-6)
    low = layers.PathLoss(30.0, 20.0)(ap, users)
    np.testing.assert_allclose(low[0, 0], 30 + 20 * np.log10([1, 5]), rtol=1e-6)


def test_shadowing_is_log_normal():
    values_db = layers.Shadowing(4.0)(SEED, tf.ones((50, 20, 30))) - 1
    assert (np.mean(values_db), np.std(values_db)) == pytest.approx((0, 4), abs=0.08)


def test_measured_gain_samples_table_rows():
    table = np.arange(12).reshape(4, 3)
    drawn = layers.MeasuredGain(table)(SEED, build_indices(400, 10)).numpy().transpose(0, 2, 1)
    rows, counts = np.unique(drawn.reshape(-1, 3), axis=0, return_counts=True)
    np.testing.assert_array_equal(rows, table)
    np.testing.assert_allclose(counts, 1000, rtol=0.1)


def test_power_control_outage_rules():
    snr_db = tf.constant([[[20.0, 2.0], [10.0, -1.0]]])
    gain, can_transmit = layers.PowerControl(6.0, "silent")(snr_db)
    np.testing.assert_allclose(convert_to_db(gain[0]), [[6, 6], [-4, 3]], atol=1e-4)
    assert can_transmit.numpy().tolist() == [[True, False]]
    gain, can_transmit = layers.PowerControl(6.0, "full-power")(snr_db)
    np.testing.assert_allclose(convert_to_db(gain[0]), [[6, 2], [-4, -1]], atol=1e-4)
    assert can_transmit.numpy().all()


@pytest.mark.parametrize("carrier_ghz", [0.5, 28.0])
@pytest.mark.parametrize("clutter", ["sl", "dl", "sh", "dh"])
def test_factory_path_loss_follows_tr_38_901(clutter, carrier_ghz):
    distances_m = np.geomspace(1, 600, 40)
    log_d, log_f = np.log10(distances_m), np.log10(carrier_ghz)
    line_of_sight = 31.84 + 21.5 * log_d + 19 * log_f
    expected = {"sl": np.maximum(33 + 25.5 * log_d + 20 * log_f, line_of_sight)}
    expected["dl"] = np.maximum(18.6 + 35.7 * log_d + 20 * log_f, expected["sl"])
    expected["sh"] = np.maximum(32.4 + 23 * log_d + 20 * log_f, line_of_sight)
    expected["dh"] = np.maximum(33.63 + 21.9 * log_d + 20 * log_f, line_of_sight)
    scenario = Scenario(path_loss=f"factory-{clutter}", carrier_ghz=carrier_ghz)
    layer = layers.PathLoss.from_config(layers.Network(scenario, 1).path_loss.get_config())
    actual = layer(np.zeros((1, 1, 2)), distances_m[None, :, None] * [0.6, 0.8])
    np.testing.assert_allclose(actual[0, 0], expected[clutter], atol=1e-3)
