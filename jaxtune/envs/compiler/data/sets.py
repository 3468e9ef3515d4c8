"""Sets, which are held as lists with no item twice. Python promises no order, and nor does this."""

from collections.abc import Callable

from jaxtune.envs.compiler.data import lists, sequences
from jaxtune.envs.compiler.data.iteration import collected, for_each
from jaxtune.envs.compiler.data.logic import truth, usable
from jaxtune.envs.compiler.plain import containers
from jaxtune.envs.compiler.symbolic import aliasing, heap, paths
from jaxtune.envs.compiler.symbolic.conditions import negated
from jaxtune.envs.compiler.symbolic.machine import interpreted
from jaxtune.envs.compiler.symbolic.values import Opaque, Ref, Value


def new(items: Value = (), kind: type = set) -> Ref:
    listed = heap.new(list, usable(collected(items)))
    try:  # known items get the very order that Python gives them
        return heap.new(kind, heap.read(heap.made(paths.natively(set, heap.real(listed)))))
    except heap.NotKnown:
        ref = heap.new(kind, ())
        _update(ref, listed)
        return ref


def _add(ref: Ref, item: Value) -> None:
    content = heap.read(ref)
    if isinstance(content, Opaque) or isinstance(item, Opaque):
        aliasing.write(ref, content if isinstance(content, Opaque) else item)
        return
    is_new = negated(sequences.contains(content, item))
    paths.branch(is_new, lambda: aliasing.write(ref, sequences.joined(content, (item,))))


def _discard(ref: Ref, item: Value, error: KeyError | None = None) -> None:
    content = usable(heap.read(ref))
    is_found, place = sequences.find(content, item)
    if error:
        paths.require(is_found, error)
    paths.branch(is_found, lambda: aliasing.write(ref, sequences.without(content, place)))


def _pop(ref: Ref) -> Value:
    paths.require(truth(ref), KeyError("pop from an empty set"))
    return lists.pop(ref, 0)


def _update(ref: Ref, *others: Value) -> None:
    for other in others:
        for_each(other, lambda item: _add(ref, item))


METHODS: dict[str, Callable[..., Value]] = {
    "add": _add,
    "discard": _discard,
    "remove": lambda ref, item: _discard(ref, item, KeyError()),
    "update": _update,
    "clear": lists.METHODS["clear"],
    "copy": lists.copy,
    "union": interpreted(containers.union),
    "intersection": interpreted(containers.intersection),
    "difference": interpreted(containers.difference),
    "issubset": interpreted(containers.is_subset),
    "issuperset": interpreted(containers.is_superset),
    "symmetric_difference": interpreted(containers.symmetric_difference),
    "difference_update": interpreted(containers.discard_all),
    "intersection_update": interpreted(containers.keep_only),
    "pop": _pop,
    "isdisjoint": interpreted(containers.is_disjoint),
}
