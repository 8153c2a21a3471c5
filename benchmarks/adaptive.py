"""The accuracy of `adaptive`: `python -m benchmarks.adaptive PART`.

standard: miss rates after 300 slots, over five sites of each standard network.
learning: the plot of misses against adaptation slots, before and after a tenth of the users move.
"""

import argparse

import numpy as np

from benchmarks.markdown import print_header, print_row
from benchmarks.networks import (
    FALSE_ALARM,
    build_parser,
    build_standard_networks,
    compute_scores,
    compute_slot_count,
    format_miss_rate_with_interval,
    load_adapted_detector,
)
from cfdetect import Scenario, Simulator, Slots, load_detector
from cfdetect.plots import save_figure
from cfdetect.plots.style import add_title_and_legend, create_figure, get_line_style
from cfdetect.result.formatting import format_side_information
from cfdetect.result.roc import Scores

SITE_COUNT = 5
ADAPT_SLOT_COUNTS = (0, 25, 50, 100, 200, 300, 600)
BASELINES = ("unfolded", "amp", "moment-matching")


def get_site_seeds(args: argparse.Namespace, count: int) -> range:
    return range(1, count + 1) if args.stream == "test" else range(101, count + 101)


def report_standard_networks(args: argparse.Namespace) -> None:
    print_header("Network", "Active users", "`adaptive`", "`amp`, given the true gains")
    for name, scenario in build_standard_networks(args.measured_snr).items():
        adaptive_scores, amp_scores = [], []
        for seed in get_site_seeds(args, SITE_COUNT):
            site = scenario.replace(fixed_site=True, site_seed=seed)
            slots = Simulator(site, seed, args.stream).draw(
                compute_slot_count(site, 1e5 * args.scale / SITE_COUNT)
            )
            adaptive_scores.append(
                compute_scores(load_adapted_detector("adaptive", site, seed), slots)
            )
            amp_scores.append(compute_scores("amp", slots))
        merged = Scores.merge(adaptive_scores), Scores.merge(amp_scores)
        print_row(name, f"{merged[0].active.total:,}", *map(format_miss_rate_with_interval, merged))


def plot_learning_curve(args: argparse.Namespace) -> None:
    """Uses `short`, where the gains improve detection most."""
    runs: list[dict[tuple[int, int | str], Scores]] = []
    for seed in get_site_seeds(args, 2):
        detector, measured = load_detector("adaptive"), {}
        for stage, site in enumerate(build_moved_sites(seed)):
            unlabelled = Simulator(site, 2 * seed + stage, "adaptation").draw(ADAPT_SLOT_COUNTS[-1])
            slots = Simulator(site, seed, args.stream).draw(int(500 * args.scale))
            measured |= {(stage, name): compute_scores(name, slots) for name in BASELINES}
            for start, stop in zip((0, *ADAPT_SLOT_COUNTS), ADAPT_SLOT_COUNTS, strict=False):
                part: Slots = unlabelled[start:stop]
                detector.adapt(part.y, part.pilots)
                measured[stage, stop] = compute_scores(detector, slots)
        runs.append(measured)
    scores = {key: Scores.merge([run[key] for run in runs]) for key in runs[0]}

    figure, panels = create_figure(2, 3.8, 4)
    for stage, axes in enumerate(panels):
        rates = np.array([scores[stage, step].miss_rate(FALSE_ALARM) for step in ADAPT_SLOT_COUNTS])
        limits = np.transpose(
            [scores[stage, step].interval(FALSE_ALARM) for step in ADAPT_SLOT_COUNTS]
        )
        curve = axes.errorbar(
            ADAPT_SLOT_COUNTS, rates, np.abs(limits - rates), **get_line_style((), 0, 0)
        )
        legend = [(curve, "adaptive (blind)")]
        for index, name in enumerate(BASELINES, 1):
            baseline = load_detector(name)
            style = get_line_style(baseline.needs, index, 0) | {"marker": ""}
            line = axes.axhline(scores[stage, name].miss_rate(FALSE_ALARM), **style)
            side_information = format_side_information(baseline.knows, 0, "given ")
            legend.append((line, f"{name} ({side_information})"))
        axes.set(
            yscale="log",
            xlabel=("Adaptation slots", "Slots since a tenth of the users moved")[stage],
        )
        print_row(
            *(f"{step}: {rate:.1e}" for step, rate in zip(ADAPT_SLOT_COUNTS, rates, strict=True))
        )
    panels[0].set(ylabel="Miss rate at a false-alarm rate of 0.001")
    save_figure(
        add_title_and_legend(figure, "short, on two fixed sites", legend), args.out / "adaptive.png"
    )


def build_moved_sites(seed: int) -> tuple[Scenario, Scenario]:
    site = Scenario.preset("short", fixed_site=True, site_seed=seed)
    before, moved = np.random.default_rng(seed).uniform(0, 1000, (2, site.num_users, 2))
    after = np.where(np.arange(site.num_users)[:, None] % 10 == 0, moved, before)
    return site.replace(user_positions_m=before), site.replace(user_positions_m=after)


if __name__ == "__main__":
    parts = {"standard": report_standard_networks, "learning": plot_learning_curve}
    arguments = build_parser(__doc__, tuple(parts)).parse_args()
    parts[arguments.part](arguments)
