"""Trains the paper's CNN with plain `model.fit`, on slots simulated as they are needed.

The network is small, so that this takes seconds. For the paper's, drop the three sizes and train
for tens of thousands of steps.
"""

import keras

import cfdetect

scenario = cfdetect.Scenario.preset("paper", num_aps=8, num_users=24, pilot_length=16)
training = cfdetect.Simulator(scenario, seed=1).dataset(batch_size=256)
validation = cfdetect.Simulator(scenario, seed=1, stream="validation").dataset(batch_size=256)

model = cfdetect.models.build_cnn(scenario, seed=1)
model.compile(
    "adam",
    keras.losses.BinaryCrossentropy(from_logits=True),
    metrics=[cfdetect.models.MissRate(false_alarm=0.1)],
)
model.fit(
    training,
    epochs=3,
    steps_per_epoch=200,
    validation_data=validation.take(8),
    shuffle=False,
    verbose=2,
)
cfdetect.training.settle_statistics(model, training)

slots = cfdetect.Simulator(scenario, seed=1, stream="test").draw(1)
scores = cfdetect.load_detector(model).score(slots.y, slots.pilots)
print("Active users:  ", slots.active[0].nonzero()[0])
print("Highest scores:", scores[0].argsort()[::-1][:5])
