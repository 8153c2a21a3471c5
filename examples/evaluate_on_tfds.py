"""Feeds a TFDS benchmark to `model.evaluate`.

This builds a small custom benchmark in a temporary directory. A named one is loaded with
`tfds.load("cell_free_activity/paper", split="test", as_supervised=True)`.
"""

import tempfile

import keras
import tensorflow_datasets as tfds

import cfdetect
import cfdetect.datasets

scenario = cfdetect.Scenario.preset("paper", num_aps=8, num_users=24, pilot_length=16)
model = cfdetect.models.build_cnn(scenario, seed=1, input_scaling="per-ap")
model.compile(
    "adam",
    keras.losses.BinaryCrossentropy(from_logits=True),
    metrics=[cfdetect.models.MissRate(false_alarm=0.01)],
)
model.fit(cfdetect.Simulator(scenario).dataset(256), steps_per_epoch=300, shuffle=False, verbose=2)

with tempfile.TemporaryDirectory() as directory:
    test = tfds.load(
        "cell_free_activity",
        builder_kwargs={"config": cfdetect.datasets.custom_config(scenario, num_slots=1000)},
        split="test",
        as_supervised=True,
        data_dir=directory,
    )
    metrics = model.evaluate(test.batch(256), return_dict=True, verbose=0)
print(metrics)
