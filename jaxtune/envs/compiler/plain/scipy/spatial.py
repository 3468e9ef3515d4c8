"""SciPy's distances, and its trees of nearest neighbours."""

from typing import Any

import numpy as np

from jaxtune.envs.compiler.plain.hooks import expect, refuse, unsupported

_ORDERS = {"euclidean": 2, "cityblock": 1, "chebyshev": np.inf}


def cdist(a: Any, b: Any, metric: str = "euclidean") -> Any:
    a, b = np.asarray(a, float), np.asarray(b, float)
    if a.ndim != 2 or b.ndim != 2 or a.shape[1] != b.shape[1]:
        raise ValueError("XA and XB must be matrices with as many columns")
    gaps = a[:, None] - b[None]
    if metric == "sqeuclidean":
        return (gaps * gaps).sum(axis=-1)
    if metric not in _ORDERS:
        refuse(f"takes SciPy's {metric} distance")
    return np.linalg.norm(gaps, _ORDERS[metric], axis=-1)


def pdist(points: Any, metric: str = "euclidean") -> Any:
    return cdist(points, points, metric)[np.triu_indices(len(points), 1)]


def distance_matrix(x: Any, y: Any) -> Any:
    return cdist(x, y)


def euclidean(u: Any, v: Any) -> Any:
    return np.linalg.norm(np.asarray(u) - np.asarray(v))


def cityblock(u: Any, v: Any) -> Any:
    return np.abs(np.asarray(u) - np.asarray(v)).sum()


def square_form(condensed: Any) -> Any:
    if np.ndim(condensed) != 1:
        refuse("condenses a computed matrix of distances")
    size = int(np.sqrt(2 * len(condensed))) + 1
    upper = np.zeros((size, size), np.asarray(condensed).dtype)
    upper[np.triu_indices(size, 1)] = condensed
    return upper + upper.T


def norm(a: Any, ord: Any = None, axis: Any = None) -> Any:
    """As that of `scipy.linalg`."""
    if not np.isfinite(a).all():
        raise ValueError("array must not contain infs or NaNs")
    return np.linalg.norm(a, ord, axis)


class Tree:
    """As a `KDTree`. It measures the distance to every point."""

    def __init__(self, data: Any, leafsize: int = 16) -> None:
        self.data = np.array(data, float)
        self.n, self.m = self.data.shape

    def __getattr__(self, name: str) -> Any:
        return unsupported(f"uses the {name} of a KDTree")

    def _distances(self, x: Any, p: float) -> Any:
        points = np.asarray(x, float)
        if points.shape[-1] != self.m or not np.isfinite(points).all():
            raise ValueError("x must be finite, and have the tree's dimension")
        return np.linalg.norm(points[..., None, :] - self.data, p, axis=-1)

    def query(self, x: Any, k: int = 1, *, p: float = 2) -> tuple[Any, Any]:
        expect(k <= self.n, "asks a KDTree for more neighbours than it has points")
        distances = self._distances(x, p)
        nearest = np.sort(distances, axis=-1)[..., : k + 1]
        has_no_tie = np.all(nearest[..., :-1] < nearest[..., 1:])
        expect(bool(has_no_tie), "asks a KDTree for the nearer of two points that are equally far")
        if k > 1:
            return nearest[..., :k].copy(), np.argsort(distances, axis=-1)[..., :k].copy()
        if distances.ndim == 1:
            return float(distances.min()), int(distances.argmin())
        return distances.min(axis=-1), distances.argmin(axis=-1)

    def query_ball_point(
        self,
        x: Any,
        r: float,
        p: float = 2,
        *,
        return_sorted: Any = None,
        return_length: Any = False,
    ) -> Any:
        is_near = self._distances(x, p) <= r
        if return_length:
            return is_near.sum(axis=-1)
        if not return_sorted or is_near.ndim > 1:
            refuse("lists a KDTree's points in its own order", "Pass one point, and return_sorted.")
        return np.flatnonzero(is_near).tolist()
