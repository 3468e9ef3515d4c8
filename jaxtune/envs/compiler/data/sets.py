"""Sets, which are held as lists with no item twice. Python promises no order, and nor does this."""

from collections.abc import Callable

from jaxtune.envs.compiler.data import lists, sequences
from jaxtune.envs.compiler.data.iteration import collected, for_each
from jaxtune.envs.compiler.data.logic import truth, usable
from jaxtune.envs.compiler.plain import containers
from jaxtune.envs.compiler.symbolic import aliasing, heap, paths
from jaxtune.envs.compiler.symbolic.conditions import negated
from jaxtune.envs.compiler.symbolic.machine import machine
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


def _in_plain_python(function: Callable[..., object]) -> Callable[..., Value]:
    return lambda *args: machine().call(function, *args)


METHODS: dict[str, Callable[..., Value]] = {
    "add": _add,
    "discard": _discard,
    "remove": lambda ref, item: _discard(ref, item, KeyError()),
    "update": _update,
    "clear": lists.METHODS["clear"],
    "copy": lists.copy,
    "union": _in_plain_python(containers.union),
    "intersection": _in_plain_python(containers.intersection),
    "difference": _in_plain_python(containers.difference),
    "issubset": _in_plain_python(containers.is_subset),
    "issuperset": _in_plain_python(containers.is_superset),
    "symmetric_difference": _in_plain_python(containers.symmetric_difference),
    "difference_update": _in_plain_python(containers.discard_all),
    "intersection_update": _in_plain_python(containers.keep_only),
    "pop": _pop,
    "isdisjoint": _in_plain_python(containers.is_disjoint),
}
