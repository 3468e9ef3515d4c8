"""Filters of `scipy.signal` and `scipy.ndimage`."""

from typing import Any

import numpy as np

from jaxtune.envs.compiler.plain.hooks import expect, native, refuse, unsupported

_BOUNDARIES = {"fill": "constant", "wrap": "wrap", "symm": "symmetric"}
_MOST_WEIGHTS = 2**21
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


def windows(array: Any, shape: Any, margins: Any, mode: str, filler: Any) -> Any:
    """The elements of each window, along a last axis."""
    return np.append(array, np.array(filler, array.dtype))[
        _places(array.shape, shape, margins, mode)
    ]


def centred(shape: Any) -> list[tuple[int, int]]:
    return [(size // 2, (size - 1) // 2) for size in shape]


def _correlated(array: Any, weights: Any, margins: Any, mode: str, filler: Any) -> Any:
    return (windows(array, weights.shape, margins, mode, filler) * np.ravel(weights)).sum(-1)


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
        "same": centred(weights.shape),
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
    margins = centred(np.shape(weights))
    return _filtered(input, np.asarray(weights, float), margins, mode, cval)


def convolve(input: Any, weights: Any, *, mode: str = "reflect", cval: float = 0.0) -> Any:
    margins = [((size - 1) // 2, size // 2) for size in np.shape(weights)]
    return _filtered(input, np.flip(np.asarray(weights, float)), margins, mode, cval)


def _along(input: Any, weights: Any, axis: int, mode: str, cval: float) -> Any:
    if np.asarray(input).dtype.kind != "f":
        refuse("filters an array of integers", "Make it one of floats.")
    shape = [-1 if other == axis % np.ndim(input) else 1 for other in range(np.ndim(input))]
    return correlate(input, weights.reshape(shape), mode=mode, cval=cval)


def laplace(input: Any, *, mode: str = "reflect", cval: float = 0.0) -> Any:
    weights = np.array([1.0, -2.0, 1.0])
    return sum(_along(input, weights, axis, mode, cval) for axis in range(np.ndim(input)))


def uniform_filter1d(
    input: Any, size: int, axis: int = -1, *, mode: str = "reflect", cval: float = 0.0
) -> Any:
    return _along(input, np.ones(int(size)) / size, axis, mode, cval)


def gaussian_filter1d(
    input: Any,
    sigma: float,
    axis: int = -1,
    *,
    mode: str = "reflect",
    cval: float = 0.0,
    truncate: float = 4.0,
) -> Any:
    radius = int(truncate * float(sigma) + 0.5)
    weights = np.exp(-0.5 * (np.arange(-radius, radius + 1) / max(sigma, 1e-15)) ** 2)
    return _along(input, weights / weights.sum(), axis, mode, cval)


def uniform_filter(input: Any, size: Any = 3, **options: Any) -> Any:
    for axis, own in enumerate(np.broadcast_to(size, (np.ndim(input),)).tolist()):
        input = uniform_filter1d(input, own, axis, **options)
    return input


def gaussian_filter(input: Any, sigma: Any, **options: Any) -> Any:
    for axis, own in enumerate(np.broadcast_to(sigma, (np.ndim(input),)).tolist()):
        input = gaussian_filter1d(input, own, axis, **options)
    return input


def ranked(
    statistic: str,
    input: Any,
    size: Any = None,
    footprint: Any = None,
    *,
    mode: str = "reflect",
    cval: float = 0.0,
) -> Any:
    """As `maximum_filter`, `minimum_filter` or `median_filter`."""
    array = np.asarray(input)
    expect(not np.isnan(array).any(), "filters NaN by rank")
    if footprint is None:
        footprint = np.ones(np.broadcast_to(size, (array.ndim,)))
    shape = np.shape(footprint)
    near = windows(array, shape, centred(shape), _MODES[mode], cval)[..., np.flatnonzero(footprint)]
    if statistic == "median":
        return np.sort(near)[..., near.shape[-1] // 2].copy()
    return near.max(axis=-1) if statistic == "maximum" else near.min(axis=-1)


def lfilter(b: Any, a: Any, x: Any, axis: int = -1, zi: Any = None) -> Any:
    """In the transposed direct form II, whose delays are SciPy's `zi`."""
    b, a, inputs = np.atleast_1d(b), np.atleast_1d(a), np.moveaxis(np.asarray(x), axis, 0)
    dtype = np.result_type(*[np.asarray(y).dtype for y in (b, a, inputs, zi) if y is not None])
    size, outputs = max(len(a), len(b)), np.zeros(inputs.shape)
    over_delays = (size,) + (1,) * (inputs.ndim - 1)
    b, a = [np.pad(y / a[0], (0, size - len(y))).reshape(over_delays) for y in (b, a)]
    delays = np.zeros((size, *inputs.shape[1:]))  # the last stays 0
    if zi is not None:
        delays[:-1] = np.moveaxis(np.asarray(zi), axis, 0)
    for nth in range(len(inputs)):
        outputs[nth] = output = delays[0] + b[0] * inputs[nth]
        delays[:-1] = delays[1:] + b[1:] * inputs[nth] - a[1:] * output
    dtype = dtype if dtype.kind == "f" else np.dtype(float)
    y, zf = [np.moveaxis(rows, 0, axis).astype(dtype) for rows in (outputs, delays[:-1])]
    return y if zi is None else (y, zf)


def sosfilt(sos: Any, x: Any, axis: int = -1, zi: Any = None) -> Any:
    states = []
    for nth, section in enumerate(np.asarray(sos)):
        x = lfilter(section[:3], section[3:], x, axis, None if zi is None else zi[nth])
        if zi is not None:
            states.append(x[1])
            x = x[0]
    return x if zi is None else (x, np.array(states))


@native
def _as_matrix(function: Any, shape: Any, dtype: Any, before: Any, after: Any, named: Any) -> Any:
    """What it gives for zeros, and what a 1 at each place adds to that."""
    offset, size = function(*before, np.zeros(shape, dtype), *after, **named), int(np.prod(shape))
    if (
        dtype.kind != "f"
        or isinstance(offset, tuple)
        or offset.dtype.kind != "f"
        or size * max(size, offset.size) > _MOST_WEIGHTS
    ):
        return None
    results = [function(*before, unit.reshape(shape), *after, **named) for unit in np.eye(size)]
    return offset, np.reshape(np.array(results) - offset, (size, -1))


def linear(function: Any, place: int, /, *args: Any, **named: Any) -> Any:
    """Call a real `function` that is linear in the array at that `place` among its arguments."""
    array = np.asarray(args[place])
    found = _as_matrix(function, array.shape, array.dtype, args[:place], args[place + 1 :], named)
    if found is None:
        return unsupported(f"calls {function.__name__} on integers, or on a large computed array")
    expect(np.isfinite(array).all(), f"calls {function.__name__} on what is not finite")
    offset, matrix = found
    return (offset + (np.ravel(array) @ matrix).reshape(np.shape(offset))).astype(offset.dtype)
