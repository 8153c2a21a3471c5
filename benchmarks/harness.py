"""Times cfdetect and a baseline in one process."""

import dataclasses
import statistics
import time
from collections.abc import Callable

from threadpoolctl import threadpool_info, threadpool_limits

HEADER = ("Operation", "Scenario", "Slots/s", "Baseline slots/s", "Ratio", "Target", "Met")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Case:
    """One row of the table. A module of benchmarks yields them from `generate_cases`.

    Attributes:
        name: what is timed. `--only` matches it.
        scenario_label: the scenario.
        run_cfdetect, run_baseline: each runs for up to about a second, and returns its slot count.
        target: the minimum acceptable ratio of cfdetect's speed to the baseline's.
    """

    name: str
    scenario_label: str
    run_cfdetect: Callable[[], int]
    run_baseline: Callable[[], int]
    target: float


def measure_rates(case: Case, repeats: int) -> tuple[float, float]:
    """Returns the median slots/s of cfdetect and the baseline, timed alternately after warm-up.

    The baseline runs on one BLAS thread or on all of them, whichever is faster for it.
    """
    case.run_cfdetect()
    case.run_baseline()
    max_thread_count = max((pool["num_threads"] for pool in threadpool_info()), default=1)
    cfdetect_rates: list[float] = []
    baseline_rates: dict[int, list[float]] = {1: [], max_thread_count: []}
    for _ in range(repeats):
        cfdetect_rates.append(_measure_slot_rate(case.run_cfdetect))
        for threads, rates in baseline_rates.items():
            with threadpool_limits(threads, user_api="blas"):
                rates.append(_measure_slot_rate(case.run_baseline))
    return statistics.median(cfdetect_rates), max(map(statistics.median, baseline_rates.values()))


def format_row(case: Case, cfdetect_rate: float, baseline_rate: float) -> tuple[str, ...]:
    """The case's cells under `HEADER`."""
    ratio = cfdetect_rate / baseline_rate
    cells = (f"{cfdetect_rate:,.0f}", f"{baseline_rate:,.1f}", f"{ratio:.1f}×", f"{case.target:g}×")
    return case.name, case.scenario_label, *cells, "yes" if ratio >= case.target else "NO"


def measure_seconds(work: Callable[[], object], warm_up: bool = True) -> float:
    """The median time of as many runs as fit in half a second, after a warm-up."""
    if warm_up:
        work()
    times: list[float] = []
    while sum(times) < 0.5:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def _measure_slot_rate(work: Callable[[], int]) -> float:
    # Idle BLAS and TensorFlow threads spin for a moment, which would slow whichever side is next.
    time.sleep(0.2)
    start = time.perf_counter()
    return work() / (time.perf_counter() - start)
