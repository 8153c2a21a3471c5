import subprocess
import sys

import numpy as np

from cfdetect.detectors.neural.unfolded import UnfoldedDetector
from cfdetect.slots import convert_to_complex


class MatchedFilterBackend:
    def get_weights(self):
        return []

    def create_runner(self):
        return lambda y, pilots: compute_energy(convert_to_complex(y), convert_to_complex(pilots))


def compute_energy(y, pilots):
    return (np.abs(pilots.conj().T @ y) ** 2).sum(axis=(1, 3))


def test_detector_runs_given_backend_on_all_batches_in_order(draw_slots):
    slots = draw_slots(600)
    actual = UnfoldedDetector(MatchedFilterBackend(), MatchedFilterBackend).score_slots(slots)
    np.testing.assert_allclose(actual, compute_energy(slots.y, slots.pilots), rtol=1e-5)


def test_import_loads_neither_tensorflow_nor_numba():
    script = (
        "import sys, cfdetect.detectors.neural.unfolded;"
        "print({'tensorflow', 'keras', 'numba'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
