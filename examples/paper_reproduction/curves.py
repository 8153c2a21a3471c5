"""The curves in results.csv, and interpolation on them."""

import csv

import numpy as np

# The false-alarm rates of each curve in results.csv: ten per decade, including the paper's 0.04.
CURVE_FALSE_ALARMS = [float(f"{rate:.2g}") for rate in np.geomspace(1e-4, 1, 41)[:-1]] + [0.99]
LABEL_COLUMNS = ("detector", "antennas", "aps", "knows", "training_slots", "test_slots")
METRIC_COLUMNS = ("false_alarm", "detection", "low", "high")


def compute_metrics(rate, scores):
    """Returns the `METRIC_COLUMNS` of `scores` at the false-alarm rate `rate`."""
    low, high = scores.interval(rate)
    values = [round(1 - miss, 6) for miss in (scores.miss_rate(rate), high, low)]
    return dict(zip(METRIC_COLUMNS, (rate, *values), strict=True))


def read_curves(path):
    """The rows of results.csv, by detector, antennas and APs."""
    curves = {}
    if path.exists():
        for row in csv.DictReader(path.read_text("utf-8-sig").splitlines()):
            key = row["detector"], int(row["antennas"]), int(row["aps"])
            curves.setdefault(key, []).append(row)
    return curves


def extract_columns(curve):
    """Returns the `METRIC_COLUMNS` as an array `[column, rate]`."""
    return np.array([[row[name] for row in curve] for name in METRIC_COLUMNS], float)


def interpolate_detection(curve, false_alarm):
    """The probability of detection and its interval, or NaN at a rate that is not resolved."""
    rates, *values = extract_columns(curve)
    return [np.interp(false_alarm, rates, each, left=np.nan) for each in values]


def interpolate_false_alarm(curve, target_detection):
    """Returns the false-alarm rate at `target_detection`, and its interval, or NaN."""
    rates, value, low, high = extract_columns(curve)
    log_rates = [
        np.interp(target_detection, each, np.log(rates), np.nan, np.nan)
        for each in (value, high, low)
    ]
    return np.exp(log_rates)
