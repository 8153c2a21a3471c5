"""The SOAP optimiser, which trains the unfolded network to a lower loss than Adam in equal time."""

import keras
from keras import ops

from cfdetect.models.keras_internals import get_variable_index
from cfdetect.models.tensor import Tensor
from cfdetect.models.unfolded.hermitian import transpose_matrices

_MOMENTUM = 0.95
_SECOND_MOMENT_DECAY = 0.99
_BASIS_UPDATE_INTERVAL = 20
# The eigenbases are also updated in each of the first steps.
_WARMUP_STEPS = 10
_EPSILON = 1e-9
# Adam's normalised updates are of order 1. After a basis update, the first moment can have
# components whose second moment is still near zero, so the update is clipped to this magnitude.
_MAX_UPDATE = 5.0


@keras.saving.register_keras_serializable("cfdetect")
class Soap(keras.optimizers.Optimizer):
    """Adam in the eigenbases L of E[G·Gᵀ] and R of E[Gᵀ·G], for each gradient matrix G.

    The update is W ← W − learning_rate·L·Adam(Lᵀ·G·R)·Rᵀ. Every variable must be a small matrix, or
    a stack of them along leading axes. See N. Vyas et al., "SOAP: Improving and Stabilizing Shampoo
    using Adam", arXiv:2409.11321, 2024.
    """

    def __init__(
        self,
        learning_rate: float | keras.optimizers.schedules.LearningRateSchedule = 3e-3,
        **kwargs: object,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)

    def build(self, variables: list[keras.Variable]) -> None:
        if self.built:
            return
        super().build(variables)
        self._state = []
        for variable in variables:
            *batch_shape, rows, columns = variable.shape
            left, right = (*batch_shape, rows, rows), (*batch_shape, columns, columns)
            shapes = (variable.shape, variable.shape, left, right, left, right)
            self._state.append([self.add_variable(shape) for shape in shapes])

    def update_step(
        self, gradient: Tensor, variable: keras.Variable, learning_rate: Tensor
    ) -> None:
        first_moment, second_moment, left_gram, right_gram, *bases = self._state[
            get_variable_index(self, variable)
        ]
        gradient_transposed = transpose_matrices(gradient)
        self.assign(left_gram, _SECOND_MOMENT_DECAY * left_gram + gradient @ gradient_transposed)
        self.assign(right_gram, _SECOND_MOMENT_DECAY * right_gram + gradient_transposed @ gradient)
        left, right = ops.cond(
            (self.iterations % _BASIS_UPDATE_INTERVAL == 0) | (self.iterations < _WARMUP_STEPS),
            lambda: [_compute_eigenvectors(left_gram), _compute_eigenvectors(right_gram)],
            lambda: [ops.convert_to_tensor(basis) for basis in bases],
        )
        self.assign(bases[0], left)
        self.assign(bases[1], right)

        self.assign(first_moment, _MOMENTUM * first_moment + (1 - _MOMENTUM) * gradient)
        rotated = transpose_matrices(left) @ gradient @ right
        self.assign(
            second_moment,
            _SECOND_MOMENT_DECAY * second_moment + (1 - _SECOND_MOMENT_DECAY) * ops.square(rotated),
        )
        step = ops.cast(self.iterations + 1, "float32")
        gradient_rms = ops.sqrt(second_moment / (1 - _SECOND_MOMENT_DECAY**step)) + _EPSILON
        direction = (
            transpose_matrices(left) @ ops.convert_to_tensor(first_moment) @ right
        ) / gradient_rms
        direction = ops.clip(direction / (1 - _MOMENTUM**step), -_MAX_UPDATE, _MAX_UPDATE)
        step_size = ops.cast(learning_rate, "float32")
        self.assign_sub(variable, step_size * (left @ direction @ transpose_matrices(right)))


def _compute_eigenvectors(gram: Tensor) -> Tensor:
    # In single precision `eigh` can fail to converge on a matrix of tiny values.
    return ops.cast(ops.eigh(ops.cast(gram, "float64"))[1], "float32")
