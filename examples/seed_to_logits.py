"""Chains the simulation layers and the CNN into one `keras.Model`, and trains it on seeds alone."""

import keras
import numpy as np
import tensorflow as tf

import cfdetect

scenario = cfdetect.Scenario.preset("paper", num_aps=8, num_users=24, pilot_length=16)
simulation = cfdetect.Simulator(scenario).as_model(num_slots=256)
cnn = cfdetect.models.build_cnn(scenario, seed=1)


class CrossEntropy(keras.layers.Layer):
    """Adds the loss inside the model, where the labels are generated, and returns the logits."""

    def call(self, logits, activity):
        losses = keras.ops.binary_crossentropy(activity, logits, from_logits=True)
        self.add_loss(keras.ops.mean(losses))
        return logits


seed = keras.Input(batch_shape=(2,), dtype="int64", name="seed")
symbols, activity = simulation(seed)
model = keras.Model(seed, CrossEntropy()(cnn(symbols), activity))
model.summary()

model.compile("adam", jit_compile=False)
seeds = tf.data.Dataset.counter().map(lambda step: tf.stack([1, step]))
model.fit(seeds, epochs=3, steps_per_epoch=50, shuffle=False, verbose=2)
print("One seed gives logits of shape", model(np.array([2, 0])).shape)
