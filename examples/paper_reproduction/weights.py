"""Resizing of a CNN's weights to other numbers of APs and antennas."""

import numpy as np


def resize_weights_for_aps(model, num_aps):
    """A CNN's weights for another number of APs, on which only the first kernel depends.

    The APs are interchangeable, so their channels are repeated or dropped, and the sum is rescaled.
    """
    pilots, kernel, *rest = model.get_weights()
    original_ap_count = kernel.shape[2]
    return [
        pilots,
        kernel[:, :, np.arange(num_aps) % original_ap_count] * original_ap_count / num_aps,
        *rest,
    ]


def resize_weights_for_antennas(model, num_antennas):
    """A one-antenna CNN's weights for several: the first dense layer sees their mean features."""
    weights = model.get_weights()
    dense = next(index for index, weight in enumerate(weights) if weight.ndim == 2)
    weights[dense] = np.tile(weights[dense], (num_antennas, 1)) / num_antennas
    return [
        np.concatenate([weight, 0 * weight]) if weight.ndim == 4 else weight for weight in weights
    ]
