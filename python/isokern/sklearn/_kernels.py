"""scikit-learn's kernel objects as isokern's expressions."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.gaussian_process import kernels

from ..errors import InputError

_MATERNS = {0.5: "matern12", 1.5: "matern32", 2.5: "matern52", math.inf: "rbf"}

# Each kind's name, and its parameters in isokern's order.
_FACTORS = {
    kernels.RBF: ("rbf", ["length_scale"]),
    kernels.Matern: ("", ["length_scale"]),
    kernels.RationalQuadratic: ("rq", ["length_scale", "alpha"]),
    kernels.ExpSineSquared: ("periodic", ["length_scale", "periodicity"]),
    kernels.DotProduct: ("linear", ["sigma_0"]),
}
_SCALES = {kernels.ConstantKernel: "constant_value", kernels.WhiteKernel: "noise_level"}

# An expression needs one factor, and a positive sigma_0. These are too small to count.
_NO_VARIANCE, _NO_OFFSET = 1e-300, 1e-100


@dataclass(frozen=True)
class _Leaf:
    kernel: Any
    first: int  # its first place in theta


def _refuse(what: str) -> InputError:
    return InputError(f"isokern has no {what}: use scikit-learn's own regressor for this kernel")


def _multiply_out(kernel: Any, first: int) -> list[list[_Leaf]]:
    """A sum of products. A subclass may compute anything, so types must match exactly."""
    kind = type(kernel)
    if kind in (kernels.Sum, kernels.Product):
        left = _multiply_out(kernel.k1, first)
        right = _multiply_out(kernel.k2, first + kernel.k1.n_dims)
        return left + right if kind is kernels.Sum else [a + b for a in left for b in right]
    if kind is kernels.Exponentiation:
        if kernel.exponent not in range(1, 5):
            raise _refuse(f"Exponentiation to the power {kernel.exponent}, only 1 to 4")
        choices = itertools.product(
            _multiply_out(kernel.kernel, first), repeat=int(kernel.exponent)
        )
        return [list(itertools.chain(*terms)) for terms in choices]
    if kind not in _FACTORS and kind not in _SCALES:
        raise _refuse(f"kernel {kind.__name__}")
    if kind is kernels.Matern and kernel.nu not in _MATERNS:
        raise _refuse(f"Matern kernel with nu={kernel.nu}, only 0.5, 1.5, 2.5 and inf")
    return [[_Leaf(kernel, first)]]


class Translation:
    """A kernel's `text`, and its hyperparameters as products of powers of its free parameters."""

    def __init__(self, kernel: Any, inputs: int) -> None:
        self._inputs, self._size = inputs, kernel.n_dims
        texts, shapes, scales, noises = [], [], [], []
        for term in _multiply_out(kernel, 0):
            kinds = [type(leaf.kernel) for leaf in term]
            factors = [leaf for leaf in term if type(leaf.kernel) in _FACTORS]
            scale, slopes = self._scale_of(term)
            if kernels.WhiteKernel in kinds and kernels.DotProduct in kinds:
                raise _refuse("product of a WhiteKernel and a DotProduct")
            if kernels.WhiteKernel in kinds:  # every other factor is 1 on the diagonal
                noises.append((scale, slopes))
                continue
            texts.append("*".join(map(self._name_of, factors)) or "1")
            shapes += [entry for leaf in factors for entry in self._shape_of(leaf)]
            scales.append((max(scale, _NO_VARIANCE), slopes))
        if not shapes:
            texts.append("rbf")
            shapes += [(1.0, np.zeros(self._size))] * inputs
            scales.append((_NO_VARIANCE, np.zeros(self._size)))
        entries = [*shapes, *scales, *noises]
        self.text, self._first_noise = "+".join(texts), len(entries) - len(noises)
        self._values = np.array([value for value, _ in entries])
        self._powers = np.array([slopes for _, slopes in entries])

    def at(self, step: Any = None) -> tuple[list[float], np.ndarray]:
        """The hyperparameters once theta has moved by `step`, and the derivatives of their
        logarithms by theta."""
        values = self._values if step is None else self._values * np.exp(self._powers @ step)
        own, noises = np.split(values, [self._first_noise])
        powers, noise_powers = np.split(self._powers, [self._first_noise])
        noise_slopes = noises @ noise_powers / (noises.sum() or 1)
        return [*own.tolist(), float(noises.sum())], np.vstack([powers, noise_slopes])

    @staticmethod
    def check(kernel: Any) -> None:
        """Refuses a kernel that cannot be translated for any inputs."""
        _multiply_out(kernel, 0)

    def _entries(self, leaf: _Leaf, name: str) -> list[tuple[float, np.ndarray]]:
        """Each of a parameter's values, with the derivative of its logarithm."""
        first, free = leaf.first, False
        for known in leaf.kernel.hyperparameters:
            free = not known.fixed
            if known.name == name:
                break
            first += known.n_elements * free
        values = np.ravel(getattr(leaf.kernel, name)).astype(float).tolist()
        return list(zip(values, free * np.eye(len(values), self._size, first), strict=True))

    def _scale_of(self, term: list[_Leaf]) -> tuple[float, np.ndarray]:
        scale, slopes = 1.0, np.zeros(self._size)
        for leaf in (leaf for leaf in term if type(leaf.kernel) in _SCALES):
            value, slope = self._entries(leaf, _SCALES[type(leaf.kernel)])[0]
            if value < 0:
                raise InputError(f"{leaf.kernel} is negative, so it is no covariance")
            scale, slopes = scale * value, slopes + slope
        return scale, slopes

    def _name_of(self, leaf: _Leaf) -> str:
        if type(leaf.kernel) is kernels.ExpSineSquared and self._inputs > 1:
            raise _refuse("ExpSineSquared of several inputs, which is no covariance")
        return _FACTORS[type(leaf.kernel)][0] or _MATERNS[leaf.kernel.nu]

    def _shape_of(self, leaf: _Leaf) -> list[tuple[float, np.ndarray]]:
        shape = []
        for name in _FACTORS[type(leaf.kernel)][1]:
            entries = self._entries(leaf, name)
            if name == "sigma_0":
                entries = [(max(abs(value), _NO_OFFSET), slope) for value, slope in entries]
            if name == "length_scale" and len(entries) not in (1, self._inputs):
                raise InputError(
                    "Anisotropic kernel must have the same number of dimensions as data "
                    f"({len(entries)}!={self._inputs})"
                )
            shape += entries * (self._inputs // len(entries) if name == "length_scale" else 1)
        return shape
