"""The Adam optimiser with a fused update kernel."""

import keras
import tensorflow as tf

from cfdetect.models.keras_internals import get_adam_moments


@keras.saving.register_keras_serializable("cfdetect")
class FusedAdam(keras.optimizers.Adam):
    """Keras's Adam, with each update computed by TensorFlow's `ResourceApplyAdam` kernel.

    Keras's own update makes a dozen passes over the weights, which are not fused on a CPU. See
    D. P. Kingma and J. Ba, "Adam: A Method for Stochastic Optimization", ICLR 2015.
    """

    def update_step(
        self, gradient: tf.Tensor, variable: tf.Variable, learning_rate: tf.Tensor
    ) -> None:
        if self.amsgrad:
            super().update_step(gradient, variable, learning_rate)
            return
        first_moment, second_moment = get_adam_moments(self, variable)
        step = tf.cast(self.iterations + 1, variable.dtype)
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=first_moment.handle,
            v=second_moment.handle,
            beta1_power=self.beta_1**step,
            beta2_power=self.beta_2**step,
            lr=tf.cast(learning_rate, variable.dtype),
            beta1=self.beta_1,
            beta2=self.beta_2,
            epsilon=self.epsilon,
            grad=gradient,
        )
