import functools
import subprocess
import sys

import numpy as np
import pytest

from cfdetect.detectors import Detector, DetectorOutput, load_detector
from cfdetect.errors import InputError


def test_options_are_applied_and_appended_to_name():
    detector = load_detector("covariance, fusion=sum", sweeps=3)
    assert (detector.fusion, detector.sweeps) == ("sum", 3)
    assert detector.name == "covariance,fusion=sum,sweeps=3"
    assert load_detector(detector) is detector


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("poled", "did you mean 'pooled'"),
        ("pooled,iteration=3", "did you mean 'iterations'"),
        ("pooled,iterations=0", "at least 1"),
        ("pooled,iterations=many", "an integer"),
        ("pooled,3", "KEY=VALUE"),
        ("correlation,x=1", "no options"),
        ("covariance,fusion=union", "choose from max, sum"),
        ("absent.keras", "no detector file"),
        ("absent_module:f", "cannot import"),
        ("absent.py:f", "cannot import"),
        ("json:absent", "has no function 'absent'"),
        ("json:__name__", "has no function '__name__'"),
        (":f", "MODULE:FUNCTION"),
        (3, "not int"),
        (lambda y: y, "must take"),
        (lambda y, pilots, active: active, "must take"),
    ],
)
def test_invalid_spec_raises_input_error(spec, message):
    with pytest.raises(InputError, match=message):
        load_detector(spec)


def test_function_receives_requested_arrays_read_only(draw_slots):
    def sum_gains(y, pilots, offset, *, gain):
        assert not any(array.flags.writeable for array in (y, pilots, gain))
        return gain.sum(axis=1) + offset

    slots, detector = draw_slots(), load_detector(functools.partial(sum_gains, offset=2))
    assert (detector.name, detector.needs, detector.knows) == ("sum_gains", ("gain",), "gains")
    scores = detector.score(slots.y, slots.pilots, gain=slots.gain, noise_power=1)
    np.testing.assert_array_equal(scores, slots.gain.sum(axis=1) + 2)


@pytest.mark.parametrize(
    ("returned", "message"),
    [
        (None, "not None"),
        (np.zeros((37, 3)), r"\(3, 37\), but returned shape \(37, 3\)"),
        (np.zeros((3, 37), complex), "real scores"),
        (np.full((3, 37), np.nan), "NaN"),
        ([[1], [1, 2]], "different lengths"),
    ],
)
def test_function_scores_are_validated(draw_slots, returned, message):
    with pytest.raises(InputError, match=message):
        load_detector(lambda y, pilots: returned).score_slots(draw_slots())


def test_function_is_imported_by_module_name_or_path(draw_slots, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    monkeypatch.chdir(tmp_path)
    (tmp_path / "other").mkdir()
    for path, value in (("my_detector.py", 1), ("other/my_detector.py", 2)):
        (tmp_path / path).write_text(f"def f(y, pilots): return [[{value}] * 37] * len(y)")
    assert (load_detector("my_detector:f").score_slots(draw_slots()) == 1).all()
    assert (load_detector("other/my_detector.py:f").score_slots(draw_slots()) == 2).all()
    del sys.modules["my_detector"]


@pytest.mark.slow
def test_kernel_compiles_without_cache_directory_or_tensorflow():
    script = """
import sys
import numpy as np
from numba.core import caching
from cfdetect.detectors import Detector, load_detector

def raise_permission_error(self):
    raise PermissionError

caching._CacheLocator.ensure_cache_path = raise_permission_error
scores = load_detector("covariance").score(np.full((1, 1, 1, 1), 2j), [[1]], noise_power=1)
assert scores == 3 and "tensorflow" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("output", "message"), [(np.full((3, 37), np.nan), "NaN"), (np.zeros(37), r"shape \(37,\)")]
)
def test_subclass_scores_are_validated(draw_slots, output, message):
    class ConstantDetector(Detector):
        name = "constant"

        def _score(self, slots):
            return output

    with pytest.raises(InputError, match=message):
        ConstantDetector().score_slots(draw_slots())


def test_detector_output_is_validated_like_array(draw_slots):
    slots = draw_slots()
    detector = load_detector(lambda y, pilots: DetectorOutput(slots.active))
    output = detector.compute_output(slots.y, slots.pilots)
    np.testing.assert_array_equal(output.scores, slots.active.astype(np.float32), strict=True)
    with pytest.raises(InputError, match="must return scores"):
        detector.score_slots(slots[:1])


@pytest.mark.parametrize("name", ["unfolded", "cnn", "adaptive"])
def test_neural_detector_requires_tensorflow_backend(name, monkeypatch):
    monkeypatch.setattr("keras.backend.backend", lambda: "jax")
    with pytest.raises(InputError, match="KERAS_BACKEND=tensorflow"):
        load_detector(name)
