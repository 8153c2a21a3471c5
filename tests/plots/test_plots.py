import dataclasses

import numpy as np
import pytest

from cfdetect.errors import InputError
from cfdetect.evaluation.comparison import evaluate
from cfdetect.plots import plot_roc, plot_sweep, save_figure
from cfdetect.result.sweep_result import Point, SweepResult
from cfdetect.slots import Slots


def score_with_noise(y, pilots):
    return y[:, 0, :, 0].real + y[:, 0, :, 0].imag


def score_without_noise(y, pilots, gain):
    return y[:, 0, :, 0].real


@pytest.fixture(scope="module")
def result():
    rng = np.random.default_rng(0)
    active = rng.random((200, 40)) < 0.2
    y = (2 * active + 1j * rng.standard_normal(active.shape))[:, None, :, None]
    slots = Slots(y, np.eye(40), active, gain=1)
    return evaluate(
        slots,
        {r"$\nonsense$": score_with_noise, "_a": score_without_noise, "b": score_without_noise},
    )


def build_sweep(result, field, values):
    needs = {label: list(measurement.needs) for label, measurement in result.detectors.items()}
    points = [Point([value], result.rows, 0) for value in values]
    return SweepResult("base", [field], needs, {}, {}, {}, len(points), points)


def get_legend_labels(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


@pytest.mark.parametrize("linear", [False, True])
def test_roc_curve_matches_miss_rate(result, linear):
    x, y = plot_roc(result, linear=linear).axes[0].lines[0].get_data()
    assert x[0] == 10 / result["b"].scores.inactive.total
    for rate in (2e-3, 0.03, 0.4):
        miss = result.miss_rate(r"$\nonsense$", rate)
        assert np.interp(rate, x, y) == pytest.approx(1 - miss if linear else miss, abs=2e-3)


def test_zero_miss_curves_have_distinct_offsets(result):
    figure = plot_roc(result)
    _, first, second = figure.axes[0].lines
    bottom, one_miss = figure.axes[0].get_ylim()[0], 1 / result["b"].scores.active.total
    assert bottom < second.get_ydata().min() < first.get_ydata().min() < one_miss


def test_line_style_and_legend_show_side_information(result):
    figure = plot_roc(result)
    blind, first, _ = figure.axes[0].lines
    assert (blind.get_linestyle(), first.get_linestyle()) == ("-", "--")
    assert get_legend_labels(figure)[1] == "_a (given gains; no misses)"
    assert get_legend_labels(figure)[0].endswith("(blind)")


def test_multiple_results_have_distinct_labels_and_styles(result):
    other = dataclasses.replace(result, source="urban")
    assert get_legend_labels(plot_roc(result, other))[5].startswith("urban: b")
    assert get_legend_labels(plot_roc(result, result))[5].startswith("run 2: b")
    figure = plot_roc(*[result] * 4, labels=list("wxyz"))
    assert len({(line.get_color(), line.get_marker()) for line in figure.axes[0].lines}) == 12
    with pytest.raises(InputError, match="one label for each"):
        plot_roc(result, labels=["a", "b"])


@pytest.mark.parametrize(("suffix", "magic"), [("png", b"PNG"), ("pdf", b"PDF"), ("svg", b"xml")])
def test_save_figure_formats(result, tmp_path, suffix, magic):
    save_figure(plot_roc(result), tmp_path / f"roc.{suffix}")
    assert magic in (tmp_path / f"roc.{suffix}").read_bytes()[:8]


def test_unsupported_format_raises_input_error(result, tmp_path):
    with pytest.raises(InputError, match="must end in"):
        save_figure(plot_roc(result), tmp_path / "roc.npz")


def test_sweep_panels_and_upper_bounds(result):
    figure = plot_sweep(build_sweep(result, "num_aps", [20, 10]))
    assert [axes.get_title()[-4:] for axes in figure.axes] == [" 0.1", "0.01"]
    curve, _, _, bounds, *_ = figure.axes[1].lines
    assert curve.get_xydata().tolist() == [[x, result.rows[1].miss_rate] for x in (10, 20)]
    assert (bounds.get_marker(), bounds.get_ydata()[0]) == ("v", result.interval("_a", 0.01)[1])


def test_sweep_over_non_numeric_values_keeps_order(result, tmp_path):
    figure = plot_sweep(build_sweep(result, "fronthaul_bits", [6, None]), linear=True)
    save_figure(figure, tmp_path / "sweep.svg")
    assert [text.get_text() for text in figure.axes[0].get_xticklabels()] == ["6", "None"]


def test_different_first_fields_raise_input_error(result):
    with pytest.raises(InputError, match="same first field"):
        plot_sweep(build_sweep(result, "num_aps", [1]), build_sweep(result, "num_users", [1]))
