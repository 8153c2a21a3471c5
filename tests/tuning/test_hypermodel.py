import keras_tuner
import pytest

from cfdetect import Scenario, Simulator
from cfdetect.models import CnnOptions, UnfoldedOptions
from cfdetect.training import settle_statistics
from cfdetect.tuning import CnnHyperModel, UnfoldedHyperModel

SMALL = Scenario(num_aps=3, num_users=11, pilot_length=5)


def test_cnn_defaults_match_paper():
    model = CnnHyperModel(SMALL).build(keras_tuner.HyperParameters())
    assert model.options == CnnOptions()
    assert float(model.optimizer.learning_rate) == pytest.approx(1e-3)


def test_fit_recomputes_statistics_before_validation():
    space, hp = CnnHyperModel(SMALL, false_alarm=0.1), keras_tuner.HyperParameters()
    model, batches = space.build(hp), Simulator(SMALL).dataset(64).take(2)
    history = space.fit(hp, model, batches, validation_data=batches, shuffle=False, verbose=0)
    settle_statistics(model, batches)
    loss, _ = model.evaluate(batches, verbose=0)
    assert history.history["val_loss"] == [pytest.approx(loss, rel=1e-4)]


def test_unfolded_defaults_match_pretrained_size():
    space = keras_tuner.HyperParameters()
    assert UnfoldedHyperModel(SMALL).build(space).options == UnfoldedOptions()
    assert {"depth", "width"} <= set(space.values)
