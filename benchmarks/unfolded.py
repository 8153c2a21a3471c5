"""The accuracy of the pretrained `unfolded` weights: `python -m benchmarks.unfolded PART`.

standard: miss rates on 100,000 active users of each standard network, and the reliability plot.
random: against the training-free blind detectors on 30 random networks.
limits: stress scenarios outside its operating range.
"""

import argparse
from collections.abc import Iterator

import numpy as np
from scipy.special import expit

from benchmarks.markdown import print_header, print_row
from benchmarks.networks import (
    FALSE_ALARM,
    build_parser,
    build_standard_networks,
    compute_scores,
    compute_slot_count,
    format_miss_rate,
    format_miss_rate_with_interval,
)
from cfdetect import Scenario, Simulator, load_detector
from cfdetect.plots import save_figure
from cfdetect.plots.style import add_title_and_legend, create_figure, get_line_style
from cfdetect.result.roc import Scores
from cfdetect.scenario import TYPICAL_FAULTS
from cfdetect.simulation.random_scenarios import sample_scenario
from cfdetect.simulation.simulator import derive_stream_seed

BASELINES = ("pooled", "somp", "covariance")
# The sizes of the last ten random networks, outside the main training ranges. The fourth is
# within the large arrays that training also draws.
OUT_OF_RANGE_SIZES = (
    {"num_aps": 100, "num_users": 300, "pilot_length": 24},
    {"num_aps": 128, "num_users": 150, "pilot_length": 14},
    {"num_antennas": 16, "num_aps": 6},
    {"num_antennas": 32, "num_aps": 1},
    {"num_users": 2000, "num_aps": 12, "activity_prob": 0.02},
    {"num_users": 4000, "num_aps": 8, "activity_prob": 0.005},
    {"pilot_length": 8, "num_users": 100},
    {"pilot_length": 128, "num_aps": 6},
    {"activity_prob": 0.35, "num_users": 120},
    {"activity_prob": 0.004, "num_users": 800, "num_aps": 10},
)
STRESS_SCENARIOS = {
    "`short`, link impairments": Scenario.preset("short", **TYPICAL_FAULTS),
    "`urban`, link impairments": Scenario.preset("urban", **TYPICAL_FAULTS),
    "`short`, 15% active": Scenario.preset("short", activity_prob=0.15),
    "`short`, 25% active": Scenario.preset("short", activity_prob=0.25),
    "`paper`, 60% active": Scenario(activity_prob=0.6),
    "`paper`, one AP": Scenario(num_aps=1),
    "`paper`, one AP of 128 antennas, 16 symbols": Scenario(
        num_aps=1, num_antennas=128, pilot_length=16
    ),
    "`paper`, 20 users": Scenario(num_users=20),
    "`paper`, 4 symbols, 1% active": Scenario(pilot_length=4, activity_prob=0.01),
    "`urban`, SNR target −6 dB": Scenario.preset("urban", target_snr_db=-6),
    "`paper`, 20 dB shadowing": Scenario(shadowing_db=20),
    "`paper`, frequency offset of 0.3 cycles": Scenario(frequency_offset_cycles=0.3),
    "`paper`, 1-bit fronthaul": Scenario(fronthaul_bits=1),
    "`urban`, impulses 40 dB up": Scenario.preset("urban", impulse_prob=0.01, impulse_db=40),
}


def report_standard_networks(args: argparse.Namespace) -> None:
    print_header("Network", "Active users", "Miss rate at 1e-3 (95% interval)")
    figure, (axes,) = create_figure(1, 4.6, 6)
    legend = []
    for index, (name, scenario) in enumerate(build_standard_networks(args.measured_snr).items()):
        slot_count = compute_slot_count(scenario, 1e5 * args.scale)
        slots = Simulator(scenario, stream=args.stream).draw(slot_count)
        scores = load_detector("unfolded").score_slots(slots)
        print_row(
            name,
            f"{slots.active.sum():,}",
            format_miss_rate_with_interval(Scores.from_labelled(scores, slots.active)),
        )
        predicted, empirical, error = compute_reliability(scores, slots.active)
        if len(predicted) > 2:
            style = get_line_style((), index, index)
            legend.append(
                (axes.errorbar(predicted, empirical, error, **style), name.replace("`", ""))
            )
    (ideal,) = axes.plot([-12, 10], [-12, 10], color="0.4", linewidth=0.8)
    axes.set(xlabel="Predicted log-odds", ylabel="Empirical log-odds")
    title = "Reliability of unfolded, with 95% intervals, in bins with 5 or more users of each kind"
    save_figure(
        add_title_and_legend(figure, title, [*legend, (ideal, "ideal")]),
        args.out / "reliability.png",
    )


def compute_reliability(scores: np.ndarray, active: np.ndarray) -> np.ndarray:
    """Returns the predicted and empirical log-odds, and the 95% half-width, `[3, bin]`."""
    rows = []
    for low in np.arange(-12, 10, 1.5):
        in_bin = (low <= scores) & (scores < low + 1.5)
        active_count, inactive_count = active[in_bin].sum(), (~active[in_bin]).sum()
        if min(active_count, inactive_count) >= 5:
            predicted = expit(scores[in_bin]).sum() / expit(-scores[in_bin]).sum()
            rows.append(
                (
                    np.log(predicted),
                    np.log(active_count / inactive_count),
                    1.96 * np.sqrt(1 / active_count + 1 / inactive_count),
                )
            )
    return np.reshape(rows, (-1, 3)).T


def sample_random_networks(stream: str) -> Iterator[Scenario]:
    """Twenty within the training ranges and ten beyond, from a seed that training never uses."""
    rng = np.random.default_rng(derive_stream_seed(0, f"random networks {stream}") % 2**64)
    return (sample_scenario(rng, **sizes) for sizes in (*[{}] * 20, *OUT_OF_RANGE_SIZES))


def report_random_networks(args: argparse.Namespace) -> None:
    sizes = ("APs", "Antennas", "Users", "Symbols", "Active", "Pilots")
    print_header(*sizes, "`unfolded`", "Best other", "Its miss rate", "Verdict")
    for scenario in sample_random_networks(args.stream):
        slot_count = max(
            compute_slot_count(scenario, 1500 * args.scale), int(30_000 / scenario.num_users), 30
        )
        slots = Simulator(scenario, stream=args.stream).draw(slot_count)
        unfolded_scores, baseline_scores = (
            compute_scores("unfolded", slots),
            {name: compute_scores(name, slots) for name in BASELINES},
        )
        best = min(baseline_scores, key=lambda name: baseline_scores[name].miss_rate(FALSE_ALARM))
        (low, high), (baseline_low, baseline_high) = (
            unfolded_scores.interval(FALSE_ALARM),
            baseline_scores[best].interval(FALSE_ALARM),
        )
        verdict = (
            "better"
            if high < baseline_low
            else "WORSE"
            if low > baseline_high
            else "no significant difference"
        )
        sizes = (
            scenario.num_aps,
            scenario.num_antennas,
            scenario.num_users,
            scenario.pilot_length,
            f"{scenario.activity_prob:.1%}",
        )
        print_row(
            *sizes,
            scenario.pilot_family,
            format_miss_rate_with_interval(unfolded_scores),
            f"`{best}`",
            format_miss_rate_with_interval(baseline_scores[best]),
            verdict,
        )


def report_stress_scenarios(args: argparse.Namespace) -> None:
    names = ("unfolded", "pooled", "moment-matching")
    print_header("Network", *(f"`{name}`" for name in names))
    for label, scenario in STRESS_SCENARIOS.items():
        slot_count = max(compute_slot_count(scenario, 4000 * args.scale), 150)
        slots = Simulator(scenario, stream=args.stream).draw(slot_count)
        print_row(label, *(format_miss_rate(compute_scores(name, slots)) for name in names))


if __name__ == "__main__":
    parts = {
        "standard": report_standard_networks,
        "random": report_random_networks,
        "limits": report_stress_scenarios,
    }
    arguments = build_parser(__doc__, tuple(parts)).parse_args()
    parts[arguments.part](arguments)
