"""Regions, distances and interpolation in the grids of `scipy.ndimage`."""

import itertools
from typing import Any

import numpy as np

from jaxtune.envs.compiler.plain.hooks import expect, refuse
from jaxtune.envs.compiler.plain.scipy.filters import centred, windows


def _near(array: Any, structure: Any, filler: Any, is_mirrored: bool = False) -> Any:
    """Each element's neighbours, along a last axis."""
    if structure is None:
        structure = np.abs(np.indices((3,) * array.ndim) - 1).sum(axis=0) <= 1
    margins = centred(np.shape(structure))
    if is_mirrored:
        structure, margins = np.flip(structure), [(after, before) for before, after in margins]
    near = windows(array, np.shape(structure), margins, "constant", filler)
    return near[..., np.flatnonzero(structure)]


def morphed(
    grows: bool,
    input: Any,
    structure: Any = None,
    iterations: int = 1,
    mask: Any = None,
    *,
    border_value: int = 0,
) -> Any:
    """As `binary_dilation` if it `grows`, and else as `binary_erosion`."""
    flags, turns = np.asarray(input) != 0, 0
    while True:
        near = _near(flags, structure, border_value, grows)
        new = near.any(axis=-1) if grows else near.all(axis=-1)
        new, turns = new if mask is None else np.where(mask, new, flags), turns + 1
        if turns == iterations or (iterations < 1 and np.array_equal(new, flags)):
            return new
        flags = new


def label(input: Any, structure: Any = None) -> tuple[Any, int]:
    """Each region's first place spreads over it. They are numbered in the order of those."""
    flags = np.asarray(input) != 0
    places = np.arange(flags.size).reshape(flags.shape)
    firsts, has_changed = np.where(flags, places, flags.size), True
    while has_changed:
        least = np.minimum(firsts, _near(firsts, structure, flags.size).min(axis=-1))
        # A place's own first is in the same region, and asking it saves most turns.
        new = np.where(flags, np.append(least, flags.size)[least], flags.size)
        firsts, has_changed = new, not np.array_equal(new, firsts)
    numbers = np.cumsum(firsts == places)
    return np.append(numbers, 0)[firsts].astype(np.int32), int(numbers[-1])


def center_of_mass(input: Any) -> tuple[Any, ...]:
    masses = np.asarray(input)
    return tuple((masses * x).sum() / masses.sum() for x in np.indices(masses.shape, float))


def distance_transform_edt(input: Any, sampling: Any = 1.0) -> Any:
    """The squares of distances can be minimized along one axis after another."""
    flags = np.asarray(input) != 0
    expect(not flags.all(), "takes the distance transform of a grid with no background")
    squares = np.where(flags, np.inf, 0.0)
    for spacing in np.broadcast_to(sampling, (flags.ndim,)).tolist():
        squares = np.moveaxis(squares, 0, -1)
        places = np.arange(squares.shape[-1])
        squares = (squares[..., None, :] + ((places[:, None] - places) * spacing) ** 2).min(axis=-1)
    return np.sqrt(squares)


def map_coordinates(
    input: Any, coordinates: Any, *, order: int = 3, mode: str = "constant", cval: float = 0.0
) -> Any:
    grid, given = np.asarray(input), np.asarray(coordinates, float)
    if order > 1 or mode not in ("constant", "nearest") or (order and grid.dtype.kind != "f"):
        refuse(
            "interpolates in a grid in that way", "Use order=1, and the mode constant or nearest."
        )
    points, last = given.reshape(grid.ndim, -1), np.array(grid.shape)[:, None] - 1
    inside = np.clip(points, 0, last)
    lows = np.floor(inside if order else inside + 0.5).astype(np.int64)
    total = np.zeros(points.shape[1])
    for corner in np.array([*itertools.product(range(order + 1), repeat=grid.ndim)])[:, :, None]:
        weight = np.where(corner, inside - lows, 1 - (inside - lows)).prod(axis=0) if order else 1
        total = total + weight * grid[tuple(np.minimum(lows + corner, last))]
    if mode == "constant":
        total = np.where((inside == points).all(axis=0), total, cval)
    return total.reshape(given.shape[1:]).astype(grid.dtype)


def shift(input: Any, shift: Any, **options: Any) -> Any:
    places = np.indices(np.shape(input))
    return map_coordinates(input, (places.T - np.asarray(shift)).T, **options)
