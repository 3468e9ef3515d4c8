"""Functions and properties that keep their results. A twin keeps none that it need not."""

import pickle

import numpy as np

from jaxtune.envs.compiler.symbolic import heap
from jaxtune.envs.compiler.symbolic.forms import reached
from jaxtune.envs.compiler.symbolic.machine import machine, refusal
from jaxtune.envs.compiler.symbolic.values import Identity, Ref, Value, View, next_serial

_PLAIN = (list, dict, set, tuple, np.ndarray)  # of which `heap.real` makes a true copy


def _tried(function: Value, *args: Value, **kwargs: Value) -> tuple[Value, bool]:
    """Its result, and whether it has only computed: it has drawn nothing, and changed nothing."""
    state, born = machine(), next_serial()
    before = dict(state.flow.heap)
    result = state.call(function, *args, **kwargs)
    older = [ref for ref in [*state.flow.heap] if ref.serial < born and ref.kind is not Identity]
    return result, all(heap.read(ref) is before.get(ref, ref.initial) for ref in older)


def call(function: Value, args: tuple[Value, ...], kwargs: dict[str, Value]) -> Value:
    """A cache changes nothing, if the function only computes."""
    result, only_computes = _tried(function.__wrapped__, *args, **kwargs)
    if not only_computes or any(isinstance(x, Ref) for x in [*args, *kwargs.values()]):
        raise refusal(f"calls {function.__name__}, whose cache could hold an older result")
    for ref in reached([result], born=0):  # the cache would hand a change to every later call
        ref.is_read_only = True
    return result


def first_read(getter: Value, owner: Ref) -> tuple[Value, bool]:
    """What a `cached_property` gives, and whether that is one constant wherever it is read first.

    Such a constant need not be stored, and so is nothing that one episode leaves to the next.
    """
    known, key, born = machine().remembered, (getter, owner), next_serial()
    value, only_computes = _tried(getter, owner)
    given: dict[int, Ref | View] = {}
    try:
        real = heap.real(value, given)
        text = pickle.dumps(real)
    except (heap.NotKnown, pickle.PicklingError, AttributeError, TypeError):
        text = None
    roots = [x.root if isinstance(x, View) else x for x in given.values()]
    is_its_own = all(root.serial > born and root.kind in _PLAIN for root in roots)
    if text and only_computes and is_its_own and owner.original is not None:
        first_text, first = known.setdefault(key, (text, real))
        if first_text == text:
            return heap.existing(first), True
    known[key] = None, None
    return value, False
