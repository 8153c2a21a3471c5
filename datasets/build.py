"""Builds benchmarks of the TFDS data set cell_free_activity, offline.

python datasets/build.py                   every named config
python datasets/build.py paper_n3 urban    some of them
python datasets/build.py site.json         a custom one, for a saved scenario
"""

import argparse

from cfdetect import InputError, Scenario
from cfdetect.datasets import BenchmarkConfig, CellFreeActivity, custom_config
from cfdetect.datasets.builder import SLOTS_PER_SPLIT
from cfdetect.errors import build_unknown_name_error

NAMED_CONFIGS = CellFreeActivity.builder_configs


def resolve_config(name: str, num_slots: int) -> BenchmarkConfig:
    if name.endswith(".json"):
        return custom_config(Scenario.load(name), num_slots)
    if name not in NAMED_CONFIGS:
        raise build_unknown_name_error("config", name, NAMED_CONFIGS)
    if num_slots == SLOTS_PER_SPLIT:
        return NAMED_CONFIGS[name]
    return custom_config(NAMED_CONFIGS[name].scenario, num_slots)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("configs", nargs="*", default=list(NAMED_CONFIGS), metavar="CONFIG")
    parser.add_argument("--slots", type=int, default=SLOTS_PER_SPLIT, help="in each split")
    parser.add_argument("--data-dir", help="(default: $TFDS_DATA_DIR or ~/tensorflow_datasets)")
    args = parser.parse_args()
    try:
        for config in [resolve_config(name, args.slots) for name in args.configs]:
            builder = CellFreeActivity(config=config, data_dir=args.data_dir)
            builder.download_and_prepare()
            print(f"{builder.name}/{config.name} is in {builder.data_dir}")
    except (InputError, OSError) as error:
        parser.exit(2, f"{error}\n")


if __name__ == "__main__":
    main()
