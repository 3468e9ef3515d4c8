"""Reading and writing parts of an array."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import jax.numpy as jnp
import numpy as np

from jaxtune.envs.compiler.data import ragged, rounding
from jaxtune.envs.compiler.data.arithmetic import check_fits, converted
from jaxtune.envs.compiler.data.operands import as_array, as_choice, is_numeric, result_of, widened
from jaxtune.envs.compiler.data.places import Span, is_known_slice, place_in, span_of
from jaxtune.envs.compiler.plain import times
from jaxtune.envs.compiler.symbolic import aliasing, bounds, heap, paths
from jaxtune.envs.compiler.symbolic.aligning import select
from jaxtune.envs.compiler.symbolic.columns import resized
from jaxtune.envs.compiler.symbolic.machine import machine, opaque, refusal
from jaxtune.envs.compiler.symbolic.values import (
    ARRAY,
    INT,
    PYTHON_NUMBERS,
    Content,
    Data,
    Int,
    Opaque,
    Ref,
    Tensor,
    Value,
    View,
    data_of,
    is_known,
    is_number,
    is_numeric_content,
)
from jaxtune.envs.compiler.symbolic.words import gathered

_SMALL = 512  # elements; in a smaller array, a select is faster than a scatter
_MOST_WIDTHS = 33
_MOST_WORDS = 512
_MOST_DATES = 64  # that stay NumPy's own
_MOST_ROOM = 100_000
_OUT_OF_RANGE = "an index is out of bounds for its array"


@dataclass
class Selection:
    """A part of an array. Its index has been checked, so that using it cannot fail.

    Attributes:
        spans: by axis, the slices that are computed. They are taken before the `index`.
        length: of the part's first axis, if that varies.
        clipped: the other axes that have spans, which may be shorter than their room.
        may_repeat: whether it may have an element twice.
    """

    index: list[Value] = field(default_factory=list)
    spans: dict[int, Span] = field(default_factory=dict)
    length: Int | None = None
    clipped: list[int] = field(default_factory=list)
    is_view: bool = True
    may_repeat: bool = False

    def example(self, array: np.ndarray) -> np.ndarray:
        """A view of a real `array` that lies in memory as this part does."""
        for axis, span in self.spans.items():
            array = array[(slice(None),) * axis + (slice(None, None, span.step),)]
            array = array[(slice(None),) * axis + (slice(span.room),)]
        return array[tuple(x if _is_static(x) else 0 for x in self.index)]

    def get(self, content: Content) -> Content:
        data = data_of(content)
        if is_known(data) and not self.spans and all(map(_is_static, self.index)):
            part = data[tuple(self.index)]
            return part if np.ndim(part) == 0 else ragged.array_of(part, self.length)
        part = gathered(data, self._taken)
        return ragged.array_of(part, self.length) if part.ndim else _number(part)

    def _taken(self, data: Data, outside: int | None = None) -> Data:
        for axis, span in self.spans.items():
            if outside is None:
                data = jnp.take(data, span.places, axis, mode="clip")
            else:
                places = jnp.where(
                    np.arange(span.room) < data_of(span.length), span.places, outside
                )
                data = jnp.take(data, places, axis, mode="fill", fill_value=outside)
        return data.at[tuple(self.index)].get(mode="clip", wrap_negative_indices=False)

    def put(self, content: Content, value: Content) -> Content:
        data, length = data_of(content), getattr(content, "length", None)
        is_plain = not self.spans and self.length is None
        is_static = is_plain and all(map(_is_static, self.index))
        if is_static and is_known(data) and not isinstance(value, Tensor):
            data = data.copy()
            paths.natively(data.__setitem__, tuple(self.index), value)
            return data
        places = np.arange(data.size).reshape(data.shape)
        if is_static:
            shape = places[tuple(self.index)].shape
            if self.is_view and math.prod(shape) == data.size and places.size:  # all is new
                blank = jnp.zeros(data.shape, data.dtype)
                new = blank.at[tuple(self.index)].set(_fitted(value, data.dtype, shape))
                return Tensor(new, ARRAY, length)
        may_clash = self.may_repeat and not is_number(value)
        if is_plain and not may_clash:
            return Tensor(self._set(jnp.asarray(data), value), ARRAY, length)
        places = self._taken(jnp.asarray(places), data.size)
        if self.length is not None:
            places = ragged.filled(ragged.array_of(places, self.length), data.size)
        if may_clash:
            places = _only_the_last(places, data.size)
        new = _fitted(value, data.dtype, places.shape, self.length)
        return Tensor(scattered(data, places, new), ARRAY, length)

    def _set(self, data: Data, value: Content) -> Data:
        index = tuple(self.index)
        if data.size <= _SMALL and all(getattr(x, "shape", None) == () for x in map(_data, index)):
            is_there = np.ones((1,) * data.ndim, bool)
            for places, place in zip(np.indices(data.shape, sparse=True), index, strict=False):
                is_there = is_there & (places == place)
            return jnp.where(is_there, _fitted(value, data.dtype, data.shape[len(index) :]), data)
        example = tuple(x if _is_static(x) else np.zeros(x.shape, int) for x in index)
        shape = np.broadcast_to(0, data.shape)[example].shape
        return data.at[index].set(_fitted(value, data.dtype, shape), mode="drop")


@dataclass(frozen=True, eq=False)
class Part(View):
    """The view that an index gives."""

    selection: Selection


def _only_the_last(places: Data, size: int) -> Data:
    """Of several writes to one place, NumPy keeps the last, and XLA any."""
    turns = np.arange(places.size).reshape(places.shape)
    last = jnp.zeros(size + 1, turns.dtype).at[places].max(turns)
    return jnp.where(last[places] == turns, places, size)


def _data(part: object) -> object:
    return np.asarray(part) if isinstance(part, int) else part


def _is_static(part: object) -> bool:
    return part is None or isinstance(part, slice) or is_known(part)


def _number(data: Data) -> Tensor:
    return Tensor(data, frozenset({data.dtype.type}))


def scattered(data: Data, places: Data, new: Data) -> Data:
    """With `new` at these `places` of the flat array. Those past its end are left out."""
    return jnp.ravel(data).at[places].set(new, mode="drop").reshape(data.shape)


def _fitted(
    value: Content, dtype: np.dtype, shape: tuple[int, ...], rows: Int | None = None
) -> Data:
    """The value that is assigned to a part of this shape, of which so many `rows` count."""
    error = ValueError("could not broadcast the value into that part of the array")
    if is_number(value) and isinstance(value, Tensor):
        if dtype.itemsize < 8 and not value.kinds & PYTHON_NUMBERS:
            check_fits(value.data, dtype)
        return converted(value, dtype.type).data
    if is_number(value):
        place = np.zeros((), dtype)
        paths.natively(place.reshape(1).__setitem__, 0, value)
        return place
    if len(value.shape) == len(shape) and isinstance(rows, Tensor):
        if ragged.is_ragged(value) or value.shape[0] != 1:
            paths.limit(
                data_of(ragged.rows_of(value)) == rows.data, "assigns too few or too many rows"
            )
            value = Tensor(resized(data_of(value), shape[0]), ARRAY)
    elif ragged.is_ragged(value):
        value = ragged.with_rows(value, shape[-len(value.shape)] if shape else 1)
    data = data_of(value)
    is_cut = isinstance(value, Tensor) and data.dtype.kind == "f" and dtype.kind in "iu"
    data = rounding.as_integers(data, dtype) if is_cut else data.astype(dtype)
    if data.ndim and not shape:  # which only older versions of NumPy allow
        with warnings.catch_warnings(action="ignore"):
            paths.natively(np.zeros(1).__setitem__, 0, np.zeros(data.shape))
    while data.ndim > len(shape) and len(data) == 1:
        data = data[0]
    paths.require(paths.natively(np.broadcast_shapes, data.shape, shape) == shape, error)
    return data


def _parts_of(index: Value, ndim: int) -> list[Content]:
    """The index's parts as numbers, arrays and slices, with one for every axis."""
    parts = [widened(as_array(x)) for x in (index if isinstance(index, tuple) else [index])]
    for part in parts:
        if isinstance(part, Opaque):
            raise part.reason
    used = sum(len(x.shape) if _is_mask(x) else x is not None and x is not ... for x in parts)
    paths.require(used <= ndim, IndexError("too many indices for array"))
    for nth in [nth for nth, part in enumerate(parts) if part is ...]:
        parts[nth : nth + 1] = [slice(None)] * (ndim - used)
    vectors = [x for x in parts if is_numeric_content(x) and len(x.shape) == 1 and not _is_mask(x)]
    if rows := [x.shape[0] for x in vectors if not ragged.is_ragged(x) and x.shape[0] > 1]:
        return [ragged.with_rows(x, rows[0]) if any(x is y for y in vectors) else x for x in parts]
    return parts


def _is_mask(part: Content) -> bool:
    return is_numeric_content(part) and part.dtype == bool


def selection(content: Content, index: Value) -> Selection:
    shape, found, axis = content.shape, Selection(), 0
    parts = _parts_of(index, len(shape))
    if ragged.is_ragged(content) and (not parts or parts[0] is None):
        content = ragged.full(content)
    for part in parts:
        is_first = all(getattr(_data(x), "shape", None) == () for x in found.index)
        if part is None:
            found.index.append(None)
            continue
        size = ragged.rows_of(content) if axis == 0 else shape[axis]
        if isinstance(part, slice):
            _add_slice(found, part, axis, size, is_first)
        elif _is_mask(part):
            _add_mask(found, part, size, shape[axis : axis + len(part.shape)], is_first)
            axis += len(part.shape) - 1
        elif is_numeric_content(part) and part.shape:
            _add_places(found, part, size, is_first)
        elif is_number(part) and data_of(part).dtype == bool:
            raise refusal("indexes an array by a bool", "Use int().")
        else:
            place = place_in(part, size, _OUT_OF_RANGE)
            found.index.append(place if isinstance(place, int) else place.data)
            found.is_view &= is_number(part) or not is_numeric_content(part)  # as for a 0-d array
        axis += 1
    if isinstance(found.length, Tensor):
        _check_first_axis(found, parts)
    return found


def _check_first_axis(found: Selection, parts: list[Content]) -> None:
    """Arrays in an index can move or broadcast the axis whose length varies."""
    arrays = [x for x in parts if is_numeric_content(x) and x.shape]
    places = [nth for nth, x in enumerate(parts) if is_numeric(x)]
    varying = [x for x in arrays if ragged.is_ragged(x) or _is_mask(x)]
    is_moved = bool(arrays) and places[-1] - places[0] >= len(places)
    first = next(x for x in parts if not is_numeric(x) or np.ndim(data_of(x)))
    if isinstance(first, slice):
        is_plain = not is_moved
    else:
        is_plain = len(varying) == len(arrays) and sum(map(_is_mask, arrays)) <= 1
        is_plain &= len({1 if _is_mask(x) else len(x.shape) for x in arrays}) == 1
    if not is_plain:
        raise refusal("mixes an index of varying length with others", "Index in two steps.")


def _add_slice(found: Selection, part: slice, axis: int, size: Int, is_first: bool) -> None:
    if is_known_slice(part) and isinstance(size, int):
        found.index.append(part)
        return
    found.index.append(slice(None))
    if part.start is None and part.stop is None and part.step is None:
        found.length = size
        return
    span = found.spans[axis] = span_of(part, size)
    if span.room > _MOST_ROOM:
        raise refusal("takes a slice of any length from a large array", "Give it a fixed length.")
    if is_first:
        found.length = span.length
    else:
        found.clipped.append(axis)


def _add_mask(
    found: Selection, mask: Content, size: Int, shape: tuple[int, ...], is_first: bool
) -> None:
    error = IndexError("a boolean index does not match its array")
    paths.require(mask.shape[1:] == shape[1:] and len(shape) == len(mask.shape), error)
    paths.require(data_of(ragged.rows_of(mask)) == data_of(size), error)
    flags = resized(ragged.filled(mask, False), shape[0]).ravel()
    places, count = ragged.places_of(flags)
    strides = [math.prod(shape[nth + 1 :]) for nth in range(len(shape))]
    found.index += [places // stride % n for stride, n in zip(strides, shape, strict=True)]
    found.is_view = False
    if isinstance(count, Tensor):
        if not is_first:
            raise refusal("selects by a computed mask along a later axis", "Use np.where.")
        found.length = count


def _add_places(found: Selection, part: Content, size: Int, is_first: bool) -> None:
    if not isinstance(part, Tensor) and not part.size:
        part = part.astype(int)
    paths.require(part.dtype.kind in "iu", IndexError("an array that is an index holds floats"))
    if ragged.is_ragged(part) and (is_first or (not found.is_view and found.length is not None)):
        if isinstance(found.length, Tensor) and found.length is not part.length:
            paths.limit(found.length.data == part.length.data, "has indices of different lengths")
        found.length = part.length
    else:
        part = ragged.full(part)
    places, n = data_of(part).astype(np.int64), data_of(size)
    fits = (places >= -n) & (places < n)
    paths.require((fits | ~ragged.in_use(part)).all(), IndexError(_OUT_OF_RANGE))
    places = places + n * (places < 0)
    found.index.append(places)
    found.is_view = False
    found.may_repeat |= not is_known(places) or len(np.unique(places)) < places.size


def get(array: Ref | View, index: Value) -> Value:
    content = heap.read(array)
    if isinstance(content, Opaque):
        return content
    if not is_numeric_content(content):
        return _get_other(array, content, index)

    def taken(found: Selection) -> Value:
        part = found.get(content)
        if is_number(part) or not found.is_view:
            return result_of(part)
        return Part(array, found.get, found.put, found)

    return _for_each_width(selection(content, index), taken)


def _for_each_width(found: Selection, use: Callable[[Selection], Value]) -> Value:
    """Only an array's first axis can vary in length, so any other's lengths are branches."""
    if not found.clipped:
        return use(found)
    axis, *others = found.clipped
    span = found.spans[axis]

    def with_width(width: int) -> Value:
        spans = found.spans | {axis: span._replace(length=width, room=width)}
        return _for_each_width(replace(found, spans=spans, clipped=others), use)

    if span.is_fixed or math.prod(found.spans[x].room + 1 for x in found.clipped) > _MOST_WIDTHS:
        paths.limit(data_of(span.length) == span.room, "has a slice that the array's edge cuts")
        return with_width(span.room)
    widths = [partial(with_width, width) for width in range(span.room + 1)]
    return paths.fork(jnp.asarray(data_of(span.length), np.int32), widths)


def _get_other(array: Ref | View, content: np.ndarray, index: Value) -> Value:
    """From an array of words, dates or objects."""
    parts = index if isinstance(index, tuple) else (index,)
    try:
        known = heap.real(index)
    except heap.NotKnown:
        pass
    else:
        part = paths.natively(content.__getitem__, known)
        if isinstance(part, np.ndarray) and np.may_share_memory(part, content):
            return View(array, lambda x: x[known], lambda x, new: _put_other(x, known, new))
        return heap.existing(part) if content.dtype == object else heap.made(part)
    if len(parts) < content.ndim and not any(isinstance(part, slice) for part in parts):
        places = [_as_choice_below(n, x) for x, n in zip(parts, content.shape, strict=False)]
        if not any(isinstance(place, Tensor) for place in places):
            return paths.each(lambda *known: get(array, known), *places)
    if content.dtype.kind == "M" and content.size > _MOST_DATES:
        micros = content.astype("datetime64[us]")
        found = get(heap.new(np.ndarray, micros.astype(np.int64)), index)
        if is_number(found) and (micros == content).all():
            return times.Instant(Tensor(data_of(found), INT))
    codes, options = _coded(content)
    code = get(codes, index) if len(options) <= _MOST_WORDS else None
    if code is None or not is_number(code):
        return opaque("takes words, dates or objects from an array at a computed place")
    return select(data_of(code), options)


def _as_choice_below(size: int, index: Value) -> Value:
    place = place_in(index, size)
    return as_choice(bounds.smaller(bounds.larger(place, 0), size - 1))


def _coded(content: np.ndarray) -> tuple[Ref, list[Value]]:
    """A number for each entry, and the entry that each number stands for."""
    remembered = machine().remembered
    if id(content) not in remembered:
        numbers: dict[object, tuple[int, object]] = {}
        keys = ((x if isinstance(x, str | bytes | np.generic) else id(x), x) for x in content.flat)
        codes = [numbers.setdefault(key, (len(numbers), entry))[0] for key, entry in keys]
        remembered[id(content)] = np.array(codes, np.int32).reshape(content.shape), numbers, content
    codes, numbers, _ = remembered[id(content)]
    options = [entry for _, entry in numbers.values()][: _MOST_WORDS + 1]
    return heap.new(np.ndarray, codes), [*map(heap.existing, options)]


def _put_other(content: Content, index: object, new: Content) -> Content:
    content = content.copy()
    paths.natively(content.__setitem__, index, new)
    return content


def put(array: Ref | View, index: Value, value: Value) -> None:
    def with_new(new: Content) -> None:
        aliasing.write(array, _assigned(heap.read(array), index, new))

    new = as_array(value)
    if isinstance(widened(new) if is_numeric_content(heap.read(array)) else None, Tensor):
        new = widened(new)
    if isinstance(spoilt := paths.each(with_new, new), Opaque):
        aliasing.write(array, spoilt)


def _assigned(content: Content, index: Value, new: Content) -> Content:
    if isinstance(content, Opaque):
        return content
    if not is_numeric_content(content) or not is_numeric(new):
        try:
            return _put_other(heap.real(content), heap.real(index), heap.real(new))
        except heap.NotKnown:
            return opaque("writes what is no number to an array, where that is computed")
    mask = as_array(index) if not isinstance(index, tuple) else None
    is_whole = isinstance(mask, Tensor) and _is_mask(mask) and mask.shape == content.shape
    if is_whole and is_number(new) and not any(map(ragged.is_ragged, (mask, content))):
        data = jnp.where(data_of(mask), _fitted(new, content.dtype, ()), data_of(content))
        return Tensor(data, ARRAY)
    found = selection(content, index)
    if is_number(new):
        return found.put(content, new)
    return _for_each_width(found, lambda found: found.put(content, new))
