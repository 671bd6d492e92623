"""Adam (Kingma and Ba 2015) on some rows of a parameter. The others keep their moments too."""

import math

import numpy as np
from numba import prange

from .jit import across


def adam(
    values: np.ndarray,  # [N, K] updated
    gradients: np.ndarray,  # [N, K]
    moments: np.ndarray,  # [2, N, K] updated: running means of the gradient and of its square
    active: np.ndarray,  # [N] bool
    step_size: float,  # with the bias correction in it
    beta1: float,
    beta2: float,
    epsilon: float,
) -> None:
    for i in prange(len(values)):
        if not active[i]:
            continue
        for k in across(values.shape[1]):
            gradient = gradients[i, k]
            first = beta1 * moments[0, i, k] + (1.0 - beta1) * gradient
            second = beta2 * moments[1, i, k] + (1.0 - beta2) * gradient * gradient
            value = values[i, k] - step_size * first / (math.sqrt(second) + epsilon)
            values[i, k], moments[0, i, k], moments[1, i, k] = value, first, second
