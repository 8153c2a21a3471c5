import subprocess
import sys

import keras
import numpy as np
import pytest

from cfdetect.detectors.backends.session import SessionBackend


def test_runner_uses_current_weights():
    x = keras.Input((2,), name="x")
    model = keras.Model({"x": x}, keras.layers.Dense(1, use_bias=False)(x))
    backend = SessionBackend(model, {"x": (None, 2)})
    for kernel in ([[1.0], [2.0]], [[-3.0], [5.0]]):
        model.set_weights([np.array(kernel)])
        np.testing.assert_array_equal(backend.create_runner()(x=np.eye(2)), kernel)
        np.testing.assert_array_equal(model({"x": np.eye(2)}), kernel)


CONTEXT_SWITCH_SCRIPT = """
import resource
import cfdetect, tensorflow as tf
tf.config.threading.set_intra_op_parallelism_threads(4)

def count_context_switches(function):
    function()
    before = resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw
    function()
    return resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw - before

detector = cfdetect.load_detector("unfolded")
slots = cfdetect.Simulator(cfdetect.Scenario.preset("urban")).draw(10)
assert count_context_switches(lambda: detector.score_slots(slots)) < 100
matrix = tf.ones((500, 500))
assert count_context_switches(lambda: [matrix @ matrix for _ in range(200)]) > 100
"""


@pytest.mark.slow
def test_only_session_bypasses_global_thread_pool():
    subprocess.run([sys.executable, "-c", CONTEXT_SWITCH_SCRIPT], check=True)
