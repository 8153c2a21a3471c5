"""Exports a CNN as a SavedModel, and runs the export with TensorFlow alone."""

import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf

import cfdetect
from cfdetect.export import export_model

scenario = cfdetect.Scenario.preset("paper")
# Untrained, to be quick. `export_model` also takes the path of a trained one.
model = cfdetect.models.build_cnn(scenario, seed=1, mixed_precision=False)
slots = cfdetect.Simulator(scenario, stream="test").draw(5)
y = np.stack([slots.y.real, slots.y.imag], axis=-1)

with tempfile.TemporaryDirectory() as directory:
    path = Path(directory, "cnn")
    export_model(model, path, format="savedmodel", threshold=0.0)
    exported = tf.saved_model.load(path)
outputs = exported.serve(y)

scores = cfdetect.load_detector(model).score(slots.y, slots.pilots)
print({name: (tuple(value.shape), value.dtype.name) for name, value in outputs.items()})
print("Largest difference from cfdetect's scores:", np.abs(outputs["scores"] - scores).max())
