import numpy as np
import pytest

from cfdetect import InputError, load_detector
from cfdetect.models import build_unfolded

TINY = {"screening_depth": 1, "depth": 1, "exact_depth": 1, "width": 2}


def test_unknown_option_raises_input_error():
    with pytest.raises(InputError, match="did you mean 'depth'"):
        build_unfolded(dept=3)


def test_missing_pilots_raise_input_error():
    with pytest.raises(InputError, match="build the model for a scenario"):
        build_unfolded(**TINY)(np.ones((1, 2, 3, 1, 2)))


def test_excessive_ap_count_raises_input_error():
    with pytest.raises(InputError, match="the number of APs is 5,000"):
        load_detector("unfolded").score(np.ones((1, 5000, 1, 1), complex), np.ones((1, 1)))
