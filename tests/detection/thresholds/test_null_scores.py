import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cfdetect.detection.thresholds.null_scores import compute_threshold
from cfdetect.errors import InputError


@given(st.lists(st.integers(0, 9), min_size=20), st.floats(0.05, 0.95))
def test_threshold_is_lowest_that_meets_rate(scores, rate):
    threshold, scores = compute_threshold(scores, rate), np.array(scores)
    assert np.mean(scores > threshold) <= rate + 1e-9
    assert np.mean(scores >= threshold) > rate


def test_too_few_scores_for_rate_raise_input_error():
    with pytest.raises(InputError, match="at least 1,000 scores"):
        compute_threshold(np.arange(999), 1e-3)
