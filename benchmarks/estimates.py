"""Plots one user's offset errors beside the Cramér-Rao bound: `python -m benchmarks.estimates`."""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.markdown import print_header, print_row
from cfdetect.detection.user_estimation import estimate_user_parameters
from cfdetect.offsets import OffsetRange, PathModel
from cfdetect.plots import save_figure
from cfdetect.plots.style import add_title_and_legend, create_figure, get_line_style
from cfdetect.slots import Slots

AP_COUNT, ANTENNA_COUNT, SLOT_COUNT = 4, 2, 1000
MODEL = PathModel("time", pilot_length=40, window_length=44)
OFFSET_RANGE = OffsetRange(delay_symbols=(0, 4), frequency_offset_cycles=(-1, 1))
# Keeps the true offsets off the range's limits, where clipping would lower the error.
MARGIN = 0.25
SNRS_DB = range(-20, 41, 5)
FINITE_DIFFERENCE = 1e-6
AXIS_LABELS = ("Delay, in symbols", "Frequency offset, in cycles")


def draw_gaussian(rng: np.random.Generator, *shape: int) -> np.ndarray:
    return np.asarray(rng.standard_normal((*shape, 2)) @ [1, 1j] / np.sqrt(2))


def compute_variance_bound(
    pilot: np.ndarray, offsets: np.ndarray, channel_energy: np.ndarray
) -> np.ndarray:
    """Returns the bound `[slot, 2]` for `offsets` `[slot, 2]`, with unknown channels."""
    waveform = MODEL.apply_offsets(pilot, *offsets.T)[:, None]
    shifted = offsets[:, None] + FINITE_DIFFERENCE * np.eye(2)
    derivatives = MODEL.apply_offsets(pilot, shifted[..., 0], shifted[..., 1]) - waveform
    derivatives /= FINITE_DIFFERENCE
    projection = np.vecdot(waveform, derivatives) / np.vecdot(waveform, waveform)
    derivatives -= projection[..., None] * waveform
    information = 2 * channel_energy[:, None, None] * (derivatives.conj() @ derivatives.mT).real
    return np.linalg.inv(information).diagonal(axis1=1, axis2=2)


def measure_rms_errors(snr_db: float) -> np.ndarray:
    """Returns the RMS error and its bound, `[2, offset]`. Every SNR has the same random draws."""
    rng = np.random.default_rng(0)
    pilot = np.exp(2j * np.pi * rng.random(MODEL.pilot_length))
    low, high = np.transpose([OFFSET_RANGE.delay_symbols, OFFSET_RANGE.frequency_offset_cycles])
    offsets = rng.uniform(low + MARGIN, high - MARGIN, (SLOT_COUNT, 2))
    channel = draw_gaussian(rng, SLOT_COUNT, AP_COUNT, 1, ANTENNA_COUNT) * 10 ** (snr_db / 20)
    y = MODEL.apply_offsets(pilot, *offsets.T)[:, None, :, None] * channel
    slots = Slots(y + draw_gaussian(rng, *y.shape), pilot[:, None])
    estimates = estimate_user_parameters(slots, np.ones((SLOT_COUNT, 1), bool), OFFSET_RANGE)
    errors = np.hstack([estimates.delay_symbols, estimates.frequency_offset_cycles]) - offsets
    bound = compute_variance_bound(pilot, offsets, np.sum(np.abs(channel) ** 2, axis=(1, 2, 3)))
    return np.asarray(np.sqrt(np.mean([errors**2, bound], axis=1)))


def plot_errors(output_directory: Path) -> None:
    errors, bounds = np.stack([measure_rms_errors(snr_db) for snr_db in SNRS_DB], axis=-1)
    print_header("SNR in dB", "Delay: error ÷ bound", "Frequency offset: error ÷ bound")
    for snr_db, ratios in zip(SNRS_DB, (errors / bounds).T, strict=True):
        print_row(str(snr_db), *(f"{ratio:.2f}" for ratio in ratios))
    figure, panels = create_figure(2, 3.6, 2)
    for axes, title, error, bound in zip(panels, AXIS_LABELS, errors, bounds, strict=True):
        (error_line,) = axes.plot(SNRS_DB, error, **get_line_style((), 0, 0))
        (bound_line,) = axes.plot(SNRS_DB, bound, color="black", linestyle="--", linewidth=1)
        axes.set(yscale="log", title=title, xlabel="Mean SNR per symbol and antenna (dB)")
    panels[0].set(ylabel="RMS error")
    legend = [(error_line, "Blind estimate"), (bound_line, "Cramér-Rao bound")]
    title = f"One user, {AP_COUNT} APs × {ANTENNA_COUNT} antennas, {MODEL.pilot_length} symbols"
    save_figure(add_title_and_legend(figure, title, legend), output_directory / "estimates.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("results"), help="the output directory")
    plot_errors(parser.parse_args().out)
