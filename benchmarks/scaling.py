"""Each detector's time and memory as each size grows tenfold. Memory is read from Linux's /proc."""

import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.harness import measure_seconds
from benchmarks.markdown import print_header, print_row
from cfdetect import Scenario, Simulator, Slots, load_detector
from cfdetect.detectors import DETECTOR_NAMES
from cfdetect.detectors.protocols import SupportsAdaptation

BASE = {"num_aps": 10, "num_antennas": 1, "num_users": 400, "pilot_length": 13}
LARGEST = {"num_aps": 100, "num_antennas": 8, "num_users": 4000, "pilot_length": 128}
# Each column's sizes and number of slots.
COLUMNS = {
    "Base": (BASE, 32),
    "320 slots": (BASE, 320),
    "100 APs": (BASE | {"num_aps": 100}, 32),
    "8 antennas": (BASE | {"num_antennas": 8}, 32),
    "4,000 users": (BASE | {"num_users": 4000}, 32),
    "128 symbols": (BASE | {"pilot_length": 128}, 32),
    "All four, 2 slots": (LARGEST, 2),
}


def print_report() -> None:
    """Prints the table. Each detector runs in a process of its own."""
    samples = [_draw_slots(sizes, count) for sizes, count in COLUMNS.values()]
    matrix = np.ones((2048, 2048), np.float32)
    peak = 2 * 2048**3 / measure_seconds(lambda: matrix @ matrix)
    print(f"\nMilliseconds per slot / peak MB. Matrix products reach {peak / 1e9:.0f} GFLOP/s.")
    print_header("Detector", *COLUMNS, "Effective fraction of peak")
    for name in (name for name in DETECTOR_NAMES if name != "cnn"):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            measured = list(pool.map(partial(_measure_time_and_memory, name), samples))
        cells = [f"{1e3 * time:,.{2 * (time < 0.01)}f} / {mb:,.0f}" for time, mb in measured]
        fraction = count_textbook_flops(name, *LARGEST.values()) / measured[-1][0] / peak
        print_row(f"`{name}`", *cells, f"{fraction:.0%}")


def count_textbook_flops(name: str, aps: int, antennas: int, users: int, length: int) -> float:
    """Real operations in the dense matrix products of a slot, at the default options."""
    projection, whitening = 8 * aps * antennas * users * length, 8 * users * length**2
    message_passing = 23 * projection + 2 * (5 * 25 * 8 + 7 * 35 * 16) * aps * users
    return {
        "correlation": projection,
        "pooled": 10 * (2 * whitening + projection),
        "unfolded": message_passing,
        "adaptive": message_passing + 2 * (2 * aps * whitening + projection),
        "somp": 0.75 * length * projection,
        "covariance": 10 * (2 * aps * whitening + projection),
        "clustered": 10 * (2 * aps * whitening + projection),
        "amp": 20 * projection,
        "distributed-amp": 20 * projection,
        "moment-matching": 20 * (2 * aps * whitening + projection),
        "genie": aps * whitening + projection,
    }[name]


def _draw_slots(sizes: dict[str, int], count: int) -> Slots:
    """Half as many users are active as there are symbols, on a fixed site."""
    prob = sizes["pilot_length"] / 2 / sizes["num_users"]
    scenario = Scenario(activity_prob=prob, fixed_site=True, **sizes)
    return Simulator(scenario, stream="validation").draw(count)


def _measure_time_and_memory(name: str, slots: Slots) -> tuple[float, float]:
    detector = load_detector(name)
    # `adaptive` runs all its stages only after observing users twice.
    for _ in range(4 * isinstance(detector, SupportsAdaptation)):
        if not detector.site_is_fixed:
            detector.adapt(slots.y[:32], slots.pilots)
    Path("/proc/self/clear_refs").write_text("5")
    # The largest slots come last, when everything is warm, and can take seconds each.
    time = measure_seconds(partial(detector.score_slots, slots), warm_up=len(slots) > 2) / len(
        slots
    )
    return time, int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024
