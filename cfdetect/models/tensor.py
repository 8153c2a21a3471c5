"""The tensor type of code that is written in `keras.ops`."""

import keras
import tensorflow as tf

# A tensor of the active Keras backend. Under JAX, `jax.Array` takes the role of `tf.Tensor`.
type Tensor = tf.Tensor | keras.KerasTensor
