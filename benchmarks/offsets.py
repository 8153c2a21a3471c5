"""Detection with delay, frequency offset and multipath: `python -m benchmarks.offsets PART`.

floors: miss and false-alarm rates of `detect` with its defaults, which estimates the range.
speed: the speed of each search, relative to synchronous scoring of the same network.
figure: misses against delay, frequency offset and tap count, beside ignored and true offsets.
"""

import argparse
import functools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from matplotlib.lines import Line2D

from benchmarks import harness
from benchmarks.markdown import print_header, print_row
from benchmarks.networks import FALSE_ALARM, compute_slot_count, format_miss_rate_with_interval
from cfdetect import Scenario, Simulator, Slots, detect, evaluate, load_detector
from cfdetect.detectors import Detector
from cfdetect.plots import save_figure
from cfdetect.plots.style import add_title_and_legend, create_figure, get_line_style
from cfdetect.plots.sweep import build_upper_bound_legend, draw_curve
from cfdetect.result.formatting import Row, format_scientific, format_searched_range
from cfdetect.result.roc import Scores

PRESETS = ("paper", "urban")
SPEED_TARGET = 0.2
SPEED_SLOT_COUNT, SPEED_REPEATS = 32, 5


def build_tap_fields(tap_count: int) -> dict[str, Any]:
    """Returns the fields for taps of equal power, one symbol apart, across subcarriers."""
    if tap_count == 1:
        return {}
    return {
        "pilot_domain": "frequency",
        "num_paths": tap_count,
        "delay_spread_symbols": tap_count - 1,
    }


CASES: dict[str, dict[str, Any]] = {
    "delay of 0 to 4 symbols": {"delay_symbols": 4},
    "frequency offset ±0.5 cycle": {"frequency_offset_cycles": 0.5},
    "frequency offset ±1 cycle": {"frequency_offset_cycles": 1},
    "ramp of ±0.5 cycle per link": {"timing_offset_cycles": 0.5},
    "2 taps": build_tap_fields(2),
    "3 taps": build_tap_fields(3),
    "fractional delay of 0 to 4 symbols and ±0.5 cycle": {
        "delay_symbols": 4,
        "fractional_delays": True,
        "frequency_offset_cycles": 0.5,
    },
}
# For each panel's axis label, the scenario fields at each x position.
PANELS: dict[str, dict[float, dict[str, Any]]] = {
    "Largest delay (symbols)": {delay: {"delay_symbols": delay} for delay in (0, 2, 4, 8, 16)},
    "Largest frequency offset (cycles)": {
        cycles: {"frequency_offset_cycles": cycles} for cycles in (0, 0.25, 0.5, 1, 2)
    },
    "Taps": {count: build_tap_fields(count) for count in (1, 2, 3, 4)},
}
CURVES = {"search": "searching the range", "ignore": "ignoring offsets", "true": "true offsets"}


def generate_cases(pattern: str) -> Iterator[tuple[str, Scenario, Scenario]]:
    """Yields each label that matches `pattern`, its scenario, and the synchronous one."""
    for preset in PRESETS:
        for name, fields in CASES.items():
            if re.search(pattern, label := f"{preset}, {name}"):
                yield label, Scenario.preset(preset, **fields), Scenario.preset(preset)


def draw_active_users(scenario: Scenario, stream: str, active_count: float) -> Slots:
    """Returns the first slots of `stream`, with at least `active_count` active users."""
    slot_count = compute_slot_count(scenario, active_count)
    while True:
        slots = Simulator(scenario, stream=stream).draw(slot_count)
        assert slots.active is not None
        if slots.active.sum() >= active_count:
            return slots
        slot_count += 1 + slot_count // 10


def report_floors(args: argparse.Namespace) -> None:
    print_header(
        "Case",
        "Active users",
        "Miss rate at 1e-3 (95% interval)",
        "Estimated range",
        "Delivered false-alarm rate",
    )
    for label, scenario, _ in generate_cases(args.only):
        slots = draw_active_users(scenario, args.stream, args.active)
        assert slots.active is not None
        detections = detect(slots.y, slots.pilots, args.false_alarm, args.detector)
        print_row(
            label,
            f"{slots.active.sum():,}",
            format_miss_rate_with_interval(Scores.from_labelled(detections.scores, slots.active)),
            format_searched_range(detections.offset_range),
            format_scientific(detections.active[~slots.active].mean(), 2),
        )


def score_and_count_slots(detector: Detector, slots: Slots) -> int:
    return len(detector.score_slots(slots))


def report_speed(args: argparse.Namespace) -> None:
    print_header("Case", "Slots/s", "Synchronous slots/s", "Ratio", "Target", "Met")
    detector = load_detector(args.detector)
    for label, *scenarios in generate_cases(args.only):
        run_search, run_synchronous = (
            functools.partial(
                score_and_count_slots,
                detector.with_offset_range(scenario.offset_range),
                Simulator(scenario, stream=args.stream).draw(SPEED_SLOT_COUNT),
            )
            for scenario in scenarios
        )
        case = harness.Case(
            name=args.detector,
            scenario_label=label,
            run_cfdetect=run_search,
            run_baseline=run_synchronous,
            target=SPEED_TARGET,
        )
        search_rate, synchronous_rate = harness.measure_rates(case, SPEED_REPEATS)
        ratio = search_rate / synchronous_rate
        rates = (f"{search_rate:,.1f}", f"{synchronous_rate:,.1f}", f"{ratio:.2f}")
        print_row(label, *rates, SPEED_TARGET, "yes" if ratio >= SPEED_TARGET else "NO")


def plot_miss_rates(args: argparse.Namespace) -> None:
    detectors = {mode: load_detector(args.detector, offsets=mode) for mode in CURVES}
    styles = {
        mode: get_line_style(["active"] if mode == "true" else [], index, index)
        for index, mode in enumerate(CURVES)
    }

    @functools.cache
    def measure_rows(scenario: Scenario) -> list[Row]:
        return evaluate(scenario, detectors, num_slots=args.slots, false_alarms=FALSE_ALARM).rows

    figure, panels = create_figure(len(PANELS), 3.9, len(CURVES) + 1)
    print_header("Axis", "Value", *CURVES.values())
    has_upper_bounds = False
    for axes, (axis_label, points) in zip(panels, PANELS.items(), strict=True):
        rows = {}
        for x, fields in points.items():
            rows[x] = measure_rows(Scenario.preset(args.preset, **fields))
            print_row(axis_label, x, *(format_scientific(row.miss_rate) for row in rows[x]))
            has_upper_bounds |= any(row.misses == 0 for row in rows[x])
        for index, style in enumerate(styles.values()):
            draw_curve(axes, [(x, rows[x][index]) for x in rows], style, False, 3 * (index - 1))
        axes.set(xlabel=axis_label, xticks=list(points))
        axes.set_xticklabels([f"{x:g}" for x in points], fontsize=8)
    panels[0].set(ylabel="Miss rate", yscale="log")
    legend = [(Line2D([], [], **styles[mode]), label) for mode, label in CURVES.items()]
    if has_upper_bounds:
        legend.append(build_upper_bound_legend())
    title = (
        f"{args.detector} in {args.preset}, at a false-alarm rate of {FALSE_ALARM:g}, "
        f"on {args.slots:,} slots per point"
    )
    save_figure(add_title_and_legend(figure, title, legend), args.out)


def main() -> None:
    parts = {"floors": report_floors, "speed": report_speed, "figure": plot_miss_rates}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("part", choices=parts)
    add("--detector", default="unfolded")
    add("--only", default="", metavar="REGEX", help="floors, speed: the cases to run")
    add("--stream", default="test", choices=("test", "validation"), help="floors, speed")
    add("--active", type=float, default=20_000, help="floors: the least number of active users")
    add("--false-alarm", type=float, default=FALSE_ALARM, help="floors: the requested rate")
    add("--preset", default="urban", choices=PRESETS, help="figure: the network")
    add("--slots", type=int, default=300, help="figure: slots per point")
    add("--out", type=Path, default=Path("docs/figures/offsets.png"), help="figure: its file")
    args = parser.parse_args()
    parts[args.part](args)


if __name__ == "__main__":
    main()
