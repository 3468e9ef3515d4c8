"""Reading a constant matrix of `scipy.sparse`."""

from typing import Any

import numpy as np

from jaxtune.envs.compiler.plain.hooks import refuse


class Matrix:
    def __init__(self, shape: tuple[int, int], rows: Any, columns: Any, entries: Any) -> None:
        self.shape, self._rows, self._columns, self._entries = shape, rows, columns, entries

    def __getattr__(self, name: str) -> Any:
        return refuse(f"uses the {name} of a sparse matrix", "Make it an array, by toarray.")

    @property
    def T(self) -> "Matrix":
        return Matrix(self.shape[::-1], self._columns, self._rows, self._entries)

    def dot(self, other: Any) -> Any:
        vector = np.asarray(other)
        if vector.shape != self.shape[1:]:
            refuse("multiplies a sparse matrix by what is no vector of its width")
        products = self._entries * vector[self._columns]
        return np.bincount(self._rows, products, self.shape[0]).astype(products.dtype)

    def __matmul__(self, other: Any) -> Any:
        return self.dot(other)

    def __rmatmul__(self, other: Any) -> Any:
        return self.T.dot(other)
