"""Convolutions of `scipy.signal` and `scipy.ndimage`, as sums over windows."""

from typing import Any

import numpy as np

from jaxtune.envs.compiler.plain.hooks import native, refuse

_BOUNDARIES = {"fill": "constant", "wrap": "wrap", "symm": "symmetric"}
_MODES = {
    "constant": "constant",
    "wrap": "wrap",
    "reflect": "symmetric",
    "mirror": "reflect",
    "nearest": "edge",
}


@native
def _places(shape: Any, window: Any, margins: Any, mode: Any) -> Any:
    """For each window, the flat places of its elements. Past the last, there is the filler."""
    size = int(np.prod(shape))
    filler: Any = {"constant_values": size} if mode == "constant" else {}
    padded = np.pad(np.arange(size).reshape(shape), margins, mode, **filler)
    windows = np.lib.stride_tricks.sliding_window_view(padded, window)
    return windows.reshape(*windows.shape[: len(shape)], -1).copy()


def _correlated(array: Any, weights: Any, margins: Any, mode: str, filler: Any) -> Any:
    places = _places(array.shape, weights.shape, margins, mode)
    return (np.append(array, np.array(filler, array.dtype))[places] * np.ravel(weights)).sum(-1)


def convolve2d(
    in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0
) -> Any:
    array, weights = np.asarray(in1), np.asarray(in2)
    dtype = np.result_type(array.dtype, weights.dtype)
    if array.ndim != 2 or weights.ndim != 2:
        raise ValueError("convolve2d inputs must both be 2-D arrays")
    if dtype.kind == "b" or any(n < k for n, k in zip(array.shape, weights.shape, strict=True)):
        refuse("convolves flags, or with a kernel that is larger than the array")
    margins = {
        "full": [(size - 1, size - 1) for size in weights.shape],
        "same": [(size // 2, (size - 1) // 2) for size in weights.shape],
        "valid": 0,
    }[mode]
    flipped, padding = np.flip(weights).astype(dtype), _BOUNDARIES[boundary]
    return _correlated(array.astype(dtype), flipped, margins, padding, fillvalue).astype(dtype)


def _filtered(input: Any, weights: Any, margins: Any, mode: str, cval: float) -> Any:
    array = np.asarray(input)
    if mode not in _MODES or array.dtype.kind == "b":
        refuse(f"filters flags, or in the mode {mode}")
    total = _correlated(array.astype(float), weights, margins, _MODES[mode], cval)
    return total.astype(array.dtype)


def correlate(input: Any, weights: Any, *, mode: str = "reflect", cval: float = 0.0) -> Any:
    margins = [(size // 2, (size - 1) // 2) for size in np.shape(weights)]
    return _filtered(input, np.asarray(weights, float), margins, mode, cval)


def convolve(input: Any, weights: Any, *, mode: str = "reflect", cval: float = 0.0) -> Any:
    margins = [((size - 1) // 2, size // 2) for size in np.shape(weights)]
    return _filtered(input, np.flip(np.asarray(weights, float)), margins, mode, cval)


def _kernels(input: Any, weights: Any) -> list[Any]:
    """The `weights` along each axis in turn."""
    if np.asarray(input).dtype.kind != "f":
        refuse("filters an array of integers", "Make it one of floats.")
    axes = range(np.ndim(input))
    return [weights.reshape([-1 if other == axis else 1 for other in axes]) for axis in axes]


def laplace(input: Any, *, mode: str = "reflect", cval: float = 0.0) -> Any:
    kernels = _kernels(input, np.array([1.0, -2.0, 1.0]))
    return sum(correlate(input, kernel, mode=mode, cval=cval) for kernel in kernels)


def _smoothed(input: Any, weights: Any, mode: str, cval: float) -> Any:
    for kernel in _kernels(input, weights / weights.sum()):
        input = correlate(input, kernel, mode=mode, cval=cval)
    return input


def uniform_filter(input: Any, size: int = 3, *, mode: str = "reflect", cval: float = 0.0) -> Any:
    return _smoothed(input, np.ones(int(size)), mode, cval)


def gaussian_filter(input: Any, sigma: float, *, mode: str = "reflect", cval: float = 0.0) -> Any:
    radius = int(4 * float(sigma) + 0.5)
    offsets = np.arange(-radius, radius + 1)
    return _smoothed(input, np.exp(-0.5 * (offsets / max(sigma, 1e-15)) ** 2), mode, cval)
