"""Trains the offset search of `unfolded`, from the synchronous weights. Run it again to resume."""

import argparse
from pathlib import Path

from cfdetect.models import OffsetUnfolded, load_unfolded
from cfdetect.models.unfolded import pack_unfolded
from cfdetect.training.unfolded import (
    OFFSET_LEARNING_RATE,
    OFFSET_PRETRAINING_STEPS,
    pretrain_unfolded,
)

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=OFFSET_PRETRAINING_STEPS)
parser.add_argument("--out", type=Path, default=Path("runs/offsets"), help="the output directory")
args = parser.parse_args()

model = OffsetUnfolded.from_synchronous(load_unfolded())
checkpoint_path = args.out / "unfolded_offsets.keras"
pretrain_unfolded(model, checkpoint_path, args.steps, learning_rate=OFFSET_LEARNING_RATE)
pack_unfolded(model, checkpoint_path.with_suffix(".npz"))
print(f"Wrote {checkpoint_path}, and beside it the .npz format of the pretrained weights")
