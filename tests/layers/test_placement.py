import numpy as np
import pytest

from cfdetect import layers
from tests.layers.inputs import SEED, build_indices


@pytest.mark.parametrize(("wrap", "expected"), [(None, 0.521405), (1000.0, 0.382598)])
def test_mean_distance_matches_closed_form(wrap, expected):
    points = layers.Placement(1000.0)(SEED, build_indices(4000, 8))
    loss = layers.PathLoss(0.0, 10.0, wrap_side_m=wrap)(points[:, :3], points[:, 3:])
    assert np.mean(10 ** (loss / 10)) == pytest.approx(1000 * expected, rel=0.01)
