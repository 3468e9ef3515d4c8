"""What a Series and a DataFrame have in common: finding rows, and operators.

A column can be read as an attribute, so their own attributes have names that no column has.
"""

import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from jaxtune.envs.compiler.plain.hooks import (
    examples_in,
    expect,
    lent,
    native,
    refuse,
    unrolled,
    unsupported,
)
from jaxtune.envs.compiler.plain.tables.moments import COMPARISONS
from jaxtune.envs.compiler.plain.tables.rows import Rows, Run

OWN_ATTRIBUTES = (
    *("own_rows", "own_name", "own_columns", "own_entries", "all_values", "computed_values"),
    *("real_table", "outer_rows", "row_position", "row_place", "labelled_rows"),
    *("is_index", "is_own", "has_just_its_rows", "most_true"),
)
_REDUCING = ("sum", "mean", "std", "var", "min", "max", "amin", "amax", "prod", "any", "all")
AS_METHODS = ("cumsum", "cumprod", "argmax", "argmin", "clip", "round", "around")
_KEEPING_LABELS = ("argsort", "squeeze", "transpose", "repeat", "flip", "real", "fix")
_LOGICAL = (operator.and_, operator.or_, operator.xor)


@native
def _axis_in_numpy(function: Callable[..., Any]) -> int | None:
    """That over which it reduces a DataFrame, which depends on the version of pandas."""
    import warnings

    import pandas as pd

    with warnings.catch_warnings(action="ignore"):
        return 0 if np.ndim(function(pd.DataFrame(np.eye(2)))) else None


@native
def is_in_pandas(kind: str, name: str) -> bool:
    """Whether that class has the attribute. If not, it may be a column's."""
    import pandas as pd

    return hasattr(getattr(pd, kind), name)


def has_labels(value: Any) -> bool:
    """Whether it is a Series or a DataFrame, real or not."""
    return not value.is_index if isinstance(value, Table) else hasattr(value, "iloc")


def is_a_number(value: Any) -> bool:
    return isinstance(value, int | float | np.number | np.bool_)


def are_numbers(items: Any) -> bool:
    """Whether pandas gives them one type. Beside numbers, flags would stay flags."""
    if not all(unrolled(is_a_number, examples_in(items))):
        return False
    return len(set(unrolled(lambda x: np.asarray(x).dtype == bool, examples_in(items)))) == 1


def as_python(value: Any) -> Any:
    return np.asarray(value).item() if is_a_number(value) else value


def is_by_label(rows: slice) -> bool:
    """In a plain subscript."""
    return not all(x is None or isinstance(x, int | np.integer) for x in (rows.start, rows.stop))


def is_a_mask(key: Any) -> bool:
    if isinstance(key, Table):
        return key.ndim > 1 or key.has_flags()
    if isinstance(key, list):
        return len(key) > 0 and isinstance(key[0], bool | np.bool_)
    return (isinstance(key, np.ndarray) or hasattr(key, "iloc")) and np.asarray(key).dtype == bool


class Indexer:
    """A table's `loc` and `at`, or if it is not `by_label`, its `iloc` and `iat`."""

    def __init__(self, table: Any, by_label: bool) -> None:
        self.table, self.by_label = table, by_label

    def __getitem__(self, key: Any) -> Any:
        return self.table.located(key, self.by_label)

    def __setitem__(self, key: Any, value: Any) -> None:
        self.table.set_located(key, self.by_label, value)


class Table:
    """Each kind has `own_values`, and makes one like it `with_values` that are given.

    A write never changes an array, but replaces it. So tables may share arrays, and yet be as
    independent as those of pandas 3.
    """

    ndim: int
    own_rows: Rows
    is_index = False
    is_own = False  # whether pandas may write to its memory

    @property
    def kind_in_pandas(self) -> str:
        return "DataFrame" if self.ndim > 1 else "Index" if self.is_index else "Series"

    @property
    def values(self) -> Any:
        return lent(self.own_values, self.own_rows.room) if self.is_own else self.own_values

    @property
    def loc(self) -> Indexer:
        return Indexer(self, True)

    @property
    def iloc(self) -> Indexer:
        return Indexer(self, False)

    at, iat = loc, iloc

    @property
    def empty(self) -> bool:
        return not self.size

    @property
    def size(self) -> int:
        return len(self) * (len(self.columns) if self.ndim > 1 else 1)

    def __len__(self) -> int:
        return len(self.own_rows)

    def __getitem__(self, key: Any) -> Any:
        raise NotImplementedError

    def __iter__(self) -> Iterator[Any]:
        return iter(self.as_a_list())

    def __bool__(self) -> bool:
        raise ValueError("the truth value of a table is ambiguous")

    def __array__(self) -> Any:
        return self.own_values

    def to_numpy(self, dtype: Any = None, copy: bool = False) -> Any:
        return np.array(self.own_values, dtype) if copy else np.asarray(self.values, dtype)

    def __getattr__(self, name: str) -> Any:
        is_a_field = self.is_index and is_in_pandas("DatetimeIndex", name)
        if not is_a_field and not is_in_pandas(self.kind_in_pandas, name):
            raise AttributeError(name)
        return unsupported(f"uses pandas' {name} at a computed place", "Compute it in __init__.")

    def set_attribute(self, name: str, value: Any) -> None:
        refuse(f"sets a table's {name}")

    def located(self, key: Any, by_label: bool) -> Any:
        """As `loc`, or else as `iloc`."""
        found = self._rows_for(key, by_label)
        if not isinstance(found, Rows):
            return self._one_of(self.own_rows, found)
        if isinstance(found, Run) and found.length == 1:
            return self._one_of(found, 0)
        return self.with_rows(found)

    def _rows_for(self, key: Any, by_label: bool) -> Any:
        """The position of one row, or else Rows."""
        rows = self.own_rows
        if isinstance(key, slice):
            is_all = key.start is None and key.stop is None
            return rows.labelled(key) if by_label and not is_all else rows.sliced(key)
        if isinstance(key, int | np.integer | str | tuple):
            return rows.labelled(key) if by_label else key
        if hasattr(key, "to_list") and not isinstance(key, Table):
            key = self.wrapped(key)
        if isinstance(key, Table):
            if key.has_flags():
                found = rows.picked(key.own_values if key.is_index else key.values_on(rows, True))
                if key.most_true is None:
                    return found
                expect(len(found) <= key.most_true, "picks rows out of those that are repeated")
                return found.sliced(slice(key.most_true))
            key = key.tolist() if by_label else key.own_values
        if not isinstance(key, list | np.ndarray) or (isinstance(key, np.ndarray) and not key.ndim):
            return rows.labelled(key) if by_label else key
        if is_a_mask(key):
            return rows.picked(np.asarray(key))
        return rows.labelled(list(key)) if by_label else rows.picked(np.asarray(key, int))

    def _places_for(self, key: Any, by_label: bool) -> tuple[Any, Rows | None]:
        """Where a write goes: one place, or an array of them with their Rows."""
        found = self._rows_for(key, by_label)
        if not isinstance(found, Rows):
            return self.own_rows.place(found), None
        return found.of_data(self.own_rows.positions()), found

    def through_numpy(
        self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: Any
    ) -> Any:
        """NumPy hands some functions to pandas' methods, and keeps the labels in others."""
        name, is_first = function.__name__, args[0] is self
        if name == "matmul":
            return args[0] @ args[1]
        if isinstance(function, np.ufunc) and not kwargs and len(args) == 2:
            return self.apply_operator(function, args[1] if is_first else args[0], is_first)
        if isinstance(function, np.ufunc) and not kwargs and len(args) == 1:
            return self.mapped_by(function)
        if is_first and name in _REDUCING and not self.is_index:
            axis = _axis_in_numpy(function) if self.ndim > 1 else 0
            own: dict[str, Any] = {"axis": args[1] if args[1:] else axis}
            if name in ("std", "var"):
                own["ddof"] = 0
            return getattr(self, name[1:] if name in ("amin", "amax") else name)(**own | kwargs)
        if is_first and name in AS_METHODS and not self.is_index:
            return getattr(self, "round" if name == "around" else name)(*args[1:], **kwargs)
        if name in _KEEPING_LABELS or isinstance(function, np.ufunc):
            return unsupported(f"calls np.{name} on a table", "Call it on its values.")
        return function(*[x.own_values if isinstance(x, Table) else x for x in args], **kwargs)

    def combined_with(self, function: Callable[[Any, Any], Any], other: Any, is_first: bool) -> Any:
        """An operator on its numbers, and an array or a number that fits them."""
        if function not in COMPARISONS and not isinstance(function, np.ufunc):
            other = as_python(other)  # so the table's type wins
        a, b = (self.own_values, other)[:: 1 if is_first else -1]
        result = function(a, b)
        if function in (operator.floordiv, operator.mod) and result.dtype.kind != "f":
            expect(bool(np.all(np.asarray(b) != 0)), "divides a table's integers by zero")
        if function in _LOGICAL and bool in (np.asarray(a).dtype, np.asarray(b).dtype):
            result = result.astype(bool)
        return self.with_values(result)

    def _by_name(self, function: Any, other: Any, axis: Any = None, fill_value: Any = None) -> Any:
        """An operator as a method."""
        other = self.wrapped(other) if has_labels(other) else other
        if self.ndim > 1 and axis in (0, "index") and np.ndim(other) == 1:
            return self.by_column(lambda x: self[x]._by_name(function, other, None, fill_value))
        if fill_value is None:
            return function(self, other)
        if not has_labels(other):
            filled = self.fillna(fill_value)
            return (
                unsupported("fills gaps in an array") if np.ndim(other) else function(filled, other)
            )
        ours, theirs = self.united(other)
        is_missing = ours.isna() & theirs.isna()
        return function(ours.fillna(fill_value), theirs.fillna(fill_value)).mask(is_missing)

    def add(self, other: Any, **options: Any) -> Any:
        return self._by_name(operator.add, other, **options)

    def sub(self, other: Any, **options: Any) -> Any:
        return self._by_name(operator.sub, other, **options)

    def mul(self, other: Any, **options: Any) -> Any:
        return self._by_name(operator.mul, other, **options)

    def div(self, other: Any, **options: Any) -> Any:
        return self._by_name(operator.truediv, other, **options)

    subtract, multiply, divide, truediv = sub, mul, div, div

    def pow(self, other: Any) -> Any:
        return self**other

    def eq(self, other: Any) -> Any:
        return self == other

    def ne(self, other: Any) -> Any:
        return self != other

    def lt(self, other: Any) -> Any:
        return self < other

    def le(self, other: Any) -> Any:
        return self <= other

    def gt(self, other: Any) -> Any:
        return self > other

    def ge(self, other: Any) -> Any:
        return self >= other

    def head(self, n: int = 5) -> Any:
        return self.iloc[:n]

    def tail(self, n: int = 5) -> Any:
        return self.iloc[-n:] if n else self.iloc[:0]

    def sample(
        self, n: Any = None, frac: Any = None, replace: bool = False, weights: Any = None,
        random_state: Any = None, ignore_index: bool = False,
    ) -> Any:  # fmt: skip
        """It draws just as pandas does."""
        if isinstance(random_state, int | np.integer):
            random_state = np.random.RandomState(random_state)
        size = round(frac * len(self)) if frac is not None else 1 if n is None else n
        if weights is not None:
            weights = self[weights] if isinstance(weights, str) else weights
            if has_labels(weights):
                weights = self.wrapped(weights).values_on(self.own_rows)
            weights = np.nan_to_num(np.asarray(weights, float))
            weights = weights / weights.sum()
            expect(replace or size * weights.max() <= 1, "samples more than its weights allow")
        choice = np.random.choice if random_state is None else random_state.choice
        result = self.iloc[choice(len(self), size=size, replace=replace, p=weights)]
        return result.reset_index(drop=True) if ignore_index else result
