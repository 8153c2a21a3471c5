"""Trains `unfolded` from scratch, on random networks. Run it again to resume."""

import argparse
from pathlib import Path

from cfdetect.models import build_unfolded
from cfdetect.models.unfolded import pack_unfolded
from cfdetect.training.unfolded import PRETRAINING_STEPS, pretrain_unfolded

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=PRETRAINING_STEPS)
parser.add_argument("--out", type=Path, default=Path("runs/unfolded"), help="the output directory")
args = parser.parse_args()

model = build_unfolded(seed=0)
pretrain_unfolded(model, args.out / "unfolded.keras", args.steps)
pack_unfolded(model, args.out / "unfolded.npz")
print(f"Wrote unfolded.keras and unfolded.npz, the format of the pretrained weights, to {args.out}")
