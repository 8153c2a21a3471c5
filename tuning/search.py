"""Searches for a better model, then compares it with trial 0 on held-out test slots.

Both use the same training slots. Running the script again resumes it.
"""

import argparse

import cfdetect
from cfdetect.atomic import atomic_path, expand_path
from cfdetect.cli.options import build_scenario
from cfdetect.cli.tune import add_arguments, get_search_options
from cfdetect.tuning import tune


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_arguments(parser)
    parser.add_argument("--test-slots", type=int, default=10_000, metavar="N")
    args = parser.parse_args()

    scenario = build_scenario(args)
    search_result = tune(scenario, args.out, **get_search_options(args))
    if search_result is None:
        return
    result = cfdetect.evaluate(
        scenario,
        {"tuned": search_result.best, search_result.baseline.stem: search_result.baseline},
        num_slots=args.test_slots,
        false_alarms={0.04, 1e-2, args.false_alarm or 1e-3},
    )
    result.save(expand_path(args.out) / "result.npz")
    report = f"{search_result.format_table()}\n\n```text\n{result.table()}\n```\n"
    with atomic_path(expand_path(args.out) / "report.md") as temporary_path:
        temporary_path.write_text(report, encoding="utf-8")
    print(report)


if __name__ == "__main__":
    try:
        main()
    except cfdetect.InputError as error:
        raise SystemExit(error) from None
