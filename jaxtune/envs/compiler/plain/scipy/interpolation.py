"""SciPy's interpolators. The functions take the real object, and read its tables."""

import itertools
from typing import Any

import numpy as np

from jaxtune.envs.compiler.plain.hooks import expect, is_constant, native, refuse, unsupported


def _interval_of(x: Any, edges: Any, side: Any = "right") -> Any:
    """Beyond either end, it is the outermost."""
    return np.clip(np.searchsorted(edges, x, side=side) - 1, 0, len(edges) - 2)


def _over(numbers: Any, rows: Any) -> Any:
    """A number for each of the `rows`, in a shape that broadcasts over them."""
    return numbers.reshape(numbers.shape + (1,) * (rows.ndim - 1))


def _shaped(rows: Any, shape: tuple[int, ...], axis: int) -> Any:
    """There is a row for each of the points, which had that `shape`."""
    if axis and rows.ndim > 1 and len(shape) > 0:
        own, others = [*range(len(shape))], [*range(len(shape), len(shape) + rows.ndim - 1)]
        order = (*others[:axis], *own, *others[axis:])
        return rows.reshape(shape + rows.shape[1:]).transpose(order).copy()
    return rows.reshape(shape + rows.shape[1:])


def _linear(x: Any, xs: Any, ys: Any) -> Any:
    low = _interval_of(x, xs, "left")
    slope = (ys[low + 1] - ys[low]) / _over(xs[low + 1] - xs[low], ys)
    return slope * _over(x - xs[low], ys) + ys[low]


def interp1d(curve: Any, x: Any) -> Any:
    if type(curve).__name__ != "interp1d":
        refuse(f"calls SciPy's {type(curve).__name__}")
    points = np.asarray(x)
    at = np.ravel(points if points.dtype.kind == "f" else points.astype(float))
    xs, ys, last = curve.x, np.moveaxis(curve.y, curve.axis, 0), len(curve.x) - 1
    if curve._kind == "linear":
        rows = _linear(at, xs, ys)
    elif curve._kind == "spline":
        rows = b_spline(curve._spline, at).reshape(at.shape + ys.shape[1:])
    elif curve._kind == "previous":
        rows = ys[np.clip(np.searchsorted(xs, at, side="right") - 1, 0, last)]
    elif curve._kind == "next":
        rows = ys[np.clip(np.searchsorted(xs, at), 0, last)]
    else:
        rows = ys[np.searchsorted(curve.x_bds, at, side=curve._side)]
    if not curve._extrapolate:
        is_below, is_above = at < xs[0], at > xs[-1]
        if curve.bounds_error and np.any(is_below | is_above):
            raise ValueError("a value is outside the interpolation range")
        below, above = curve._fill_value_below, curve._fill_value_above
        if ys.ndim > 2:
            refuse("interpolates in an array of over two dimensions")
        rows = np.where(_over(is_below, ys), below.astype(rows.dtype), rows)
        rows = np.where(_over(is_above, ys), above.astype(rows.dtype), rows)
    return _shaped(rows, points.shape, curve.axis)


def _wrapped(at: Any, first: Any, last: Any, extrapolate: Any) -> Any:
    if extrapolate == "periodic":
        return first + (at - first) % (last - first)
    return at if extrapolate else np.where((at < first) | (at > last), np.nan, at)


def piecewise_polynomial(curve: Any, x: Any, nu: int = 0) -> Any:
    """As a `CubicSpline` or a `PchipInterpolator`, or its derivative of the order `nu`."""
    if "PPoly" not in [kind.__name__ for kind in type(curve).__mro__] or nu < 0:
        refuse(f"calls SciPy's {type(curve).__name__}")
    edges, factors, points = curve.x, curve.c, np.asarray(x, float)
    at = _wrapped(np.ravel(points), edges[0], edges[-1], curve.extrapolate)
    place = _interval_of(at, edges)
    offset, rows = _over(at - edges[place], factors[0]), np.zeros(at.shape + factors.shape[2:])
    for nth in range(max(len(factors) - nu, 0)):
        power = len(factors) - 1 - nth
        rows = rows * offset + factors[nth][place] * np.prod(np.arange(power, power - nu, -1))
    return _shaped(rows + 0 * offset, points.shape, curve.axis)


def b_spline(curve: Any, x: Any) -> Any:
    """By de Boor's algorithm."""
    knots, factors, degree = curve.t, curve.c, curve.k
    edges, points = knots[degree : len(knots) - degree], np.asarray(x, float)
    if degree:
        expect(edges[0] < edges[1] and edges[-2] < edges[-1], "has a spline with an empty end")
    at = _wrapped(np.ravel(points), edges[0], edges[-1], curve.extrapolate)
    place = _interval_of(at, edges)
    rows = np.array([factors[place + nth] for nth in range(degree + 1)])
    for level in range(1, degree + 1):
        for nth in range(degree, level - 1, -1):
            left, right = knots[place + nth], knots[place + nth + 1 + degree - level]
            weight = _over((at - left) / (right - left), factors)
            rows[nth] = (1 - weight) * rows[nth - 1] + weight * rows[nth]
    return _shaped(rows[degree] + 0 * _over(at, factors), points.shape, curve.axis)


def on_a_grid(table: Any, xi: Any) -> Any:
    """As a `RegularGridInterpolator`."""
    grid, values = table.grid, table.values
    if table.method not in ("linear", "nearest") or min(map(len, grid)) < 2:
        refuse(f"interpolates on a grid by the method {table.method}", "Use linear or nearest.")
    if isinstance(xi, tuple) and len(xi) > 1:
        shape = np.broadcast_shapes(*map(np.shape, xi))
        points = np.stack([np.broadcast_to(np.asarray(x, float), shape) for x in xi], axis=-1)
    else:
        points = np.asarray(xi[0] if isinstance(xi, tuple) else xi, float)
        points = points.reshape(-1, len(grid)) if points.ndim == 1 else points
    if points.shape[-1] != len(grid):
        raise ValueError("the points have another dimension than the grid")
    at, axes = points.reshape(-1, len(grid)).T, range(len(grid))
    is_outside = np.any([(at[n] < grid[n][0]) | (at[n] > grid[n][-1]) for n in axes], axis=0)
    is_nan = np.isnan(at).any(axis=0)
    if table.bounds_error and np.any(is_outside | is_nan):
        raise ValueError("one of the requested xi is out of bounds")
    lows = np.array([_interval_of(at[n], grid[n]) for n in axes])
    shares = np.array([(at[n] - grid[n][lows[n]]) / np.diff(grid[n])[lows[n]] for n in axes])
    if table.method == "nearest":
        rows = values[tuple(lows + (shares > 0.5))]
    else:
        rows = np.zeros(at.shape[1:] + values.shape[len(grid) :])
        for corner in np.array([*itertools.product((0, 1), repeat=len(grid))])[:, :, None]:
            weight = np.where(corner, shares, 1 - shares).prod(axis=0)
            rows = rows + values[tuple(lows + corner)] * _over(weight, rows)
    if not table.bounds_error and table.fill_value is not None:
        rows = np.where(_over(is_outside, rows), table.fill_value, rows)
    return _shaped(np.where(_over(is_nan, rows), np.nan, rows), points.shape[:-1], 0)


class Polyline:
    """As an `interp1d` of computed points."""

    def __init__(
        self,
        x: Any,
        y: Any,
        kind: str = "linear",
        *,
        bounds_error: Any = None,
        fill_value: Any = np.nan,
        assume_sorted: bool = False,
    ) -> None:
        order = np.arange(len(x)) if assume_sorted else np.argsort(x)
        self.x, self.y = np.asarray(x)[order], np.asarray(y)[order]
        self.bounds_error, self.fill_value, self._spline = bounds_error, fill_value, None
        if self.y.ndim != 1 or kind not in ("linear", "quadratic", "cubic"):
            refuse(f"makes an interp1d of computed points that is {kind}, or has several curves")
        if kind != "linear":
            self._spline = Spline("make_interp_spline", self.x, self.y, 2 + (kind == "cubic"))

    def __call__(self, x: Any) -> Any:
        at, fill = np.ravel(x) + 0.0, self.fill_value
        rows = _linear(at, self.x, self.y) if self._spline is None else self._spline(at)
        if not isinstance(fill, str):
            is_below, is_above = at < self.x[0], at > self.x[-1]
            if self.bounds_error is not False and np.any(is_below | is_above):
                raise ValueError("a value is outside the interpolation range")
            below, above = fill if isinstance(fill, tuple) else (fill, fill)
            rows = np.where(is_below, below, np.where(is_above, above, rows)).astype(rows.dtype)
        return rows.reshape(np.shape(x))


@native
def _basis(maker: str, x: Any, args: Any, named: Any) -> Any:
    """The real spline through each unit vector."""
    from scipy import interpolate

    units = np.eye(len(x))
    if named.get("bc_type") == "periodic":
        units[-1] = units[0]
    return getattr(interpolate, maker)(x, units, *args, **named)


class Spline:
    """Through computed values at constant places. It is linear in those values."""

    def __init__(self, maker: str, x: Any, y: Any, *args: Any, **named: Any) -> None:
        is_plain = "axis" not in named and isinstance(named.get("bc_type", ""), str)
        if not is_constant(x) or not is_plain or len(args) > (maker != "CubicSpline"):
            refuse("makes a spline whose places are computed, or with such options")
        self._basis, self._y = _basis(maker, x, args, named), np.array(y, float)
        if not np.isfinite(self._y).all():
            raise ValueError("y must contain only finite values")

    def __getattr__(self, name: str) -> Any:
        return unsupported(f"uses the {name} of a spline through computed values")

    def __call__(self, x: Any, *args: Any) -> Any:
        return np.asarray(self._basis(x, *args) @ self._y)
