import numpy as np
import pytest
import tensorflow as tf

from cfdetect.models.unfolded.denoiser import LayerState
from cfdetect.models.unfolded.physics import LinkStatistics, Observation
from cfdetect.models.unfolded.selection import CandidateSet
from cfdetect.slots import convert_to_real


@pytest.mark.parametrize(
    ("residual_log_decrease", "weights"),
    [
        (0.0, [[0, 1, 0, 0, 1, 0, 0, 0], [1, 1, 0, 1, 0.5, 0, 1, 0]]),
        (0.2, [[0, 1, 1, 0, 1, 0, 0, 0], [1, 1, 0, 1, 1, 1, 1, 1]]),
    ],
)
def test_residual_decrease_enlarges_candidate_set(residual_log_decrease, weights, monkeypatch):
    monkeypatch.setattr("cfdetect.models.unfolded.selection._CANDIDATE_COUNT_MULTIPLE", 1)
    logits = np.array([[-9, 3, -8, -12, -7, -11, -10, -13], [0, -6, -9, 2, -6.55, -7, 1, -8]])
    observation = Observation.from_inputs(
        tf.ones((2, 1, 8, 1, 2)), tf.constant(convert_to_real(np.eye(8) + 0j))
    )
    state = LayerState.initialize(observation, 3)._replace(
        logits=tf.constant(logits, tf.float32),
        statistics=LinkStatistics(
            None, None, None, noise=tf.exp(tf.fill((2, 1, 1), residual_log_decrease))
        ),
        estimate=tf.ones((2, 1, 2, 8)),
    )
    candidates = CandidateSet(observation, state)
    observation, state = candidates.gather_candidates()

    users = np.argmax(observation.real, axis=1)
    assert users.shape == (2, np.count_nonzero(weights[1]))
    np.testing.assert_allclose(state.logits, np.take_along_axis(logits, users, 1), rtol=1e-6)
    np.testing.assert_allclose(
        candidates.scatter_logits(state.logits + 1) - logits, weights, atol=1e-4
    )
