"""The comparison with the published values."""

from paper_reproduction.curves import interpolate_detection, interpolate_false_alarm
from paper_reproduction.settings import BASE_APS, PUBLISHED_DETECTION, PUBLISHED_FALSE_ALARM


def format_table(curves):
    """Returns a Markdown table of the published and measured values."""
    lines = [
        "| Detector | N | M | Metric | Published | Measured | Training slots | Widened |",
        "|---|--:|--:|---|--:|---|--:|---|",
    ]

    def add_row(detector, antennas, aps, metric, published, interpolate, operating_point):
        def format_measured(name):
            if curve := curves.get((name, antennas, aps)):
                return "{:#.3g} ({:#.3g} to {:#.3g})".format(*interpolate(curve, operating_point))
            return "not run"

        curve = curves.get((detector, antennas, aps))
        cells = [f"`{detector}`", antennas, aps, metric, published, format_measured(detector)]
        cells.append(curve[0]["training_slots"] if curve else "")
        cells.append(format_measured("widened") if antennas > 1 else "")
        lines.append(f"| {' | '.join(map(str, cells))} |")

    for antennas, published in PUBLISHED_FALSE_ALARM.items():
        metric = "false alarm at detection 0.9"
        add_row("cnn", antennas, BASE_APS, metric, published, interpolate_false_alarm, 0.9)
    unquantified = {
        ("cnn", 1, 10, 1e-3): "not given",
        ("cnn", 1, 40, 1e-3): '"jumps 70%" from M = 10',
    }
    for (detector, antennas, aps, rate), published in (PUBLISHED_DETECTION | unquantified).items():
        metric = f"detection at false alarm {rate:g}"
        add_row(detector, antennas, aps, metric, published, interpolate_detection, rate)
    return "\n".join(lines) + "\n"
