"""Python's constructs, each as a class that is made at a reset and is called at each step."""

import bisect
import copy
import heapq
import itertools
import math
import queue
import random
import time
from collections import Counter, OrderedDict, defaultdict, deque
from dataclasses import dataclass, field
from enum import Enum
from functools import cache
from operator import attrgetter, itemgetter
from types import SimpleNamespace

import numpy as np
import pytest

from jaxtune.envs.compiler.refusal import Refusal
from tests.envs.compiler.expressions import differences
from tests.envs.compiler.stepping import Base, steps_of

CASES = defaultdict(list)
late = 100


def case(group):
    """Cases of one group are traced as one program. A function has no state."""

    def register(each):
        CASES[group].append(each)
        return each

    return register


class Light(Enum):
    RED = 0
    GREEN = 1


@dataclass
class Job:
    size: int
    tags: list = field(default_factory=list)


@case("statements")
def branches_and_early_returns(a):
    if a == 0:
        return 7
    if a < 3:
        a += 10
    elif a == 3:
        return -1
    return a


@case("statements")
def for_with_break_continue_and_else(a):
    total = 0
    for nth in range(4):
        if nth == a:
            break
        if nth == 1:
            continue
        total += nth + 1
    else:
        total += 100
    return total


@case("statements")
def while_with_return(a):
    while a > 1:
        if a == 4:
            return 40
        a -= 2
    return a


@case("statements")
def loop_over_a_list_that_grows(a):
    waiting, total = [a, 1], 0
    for item in waiting:
        total += item
        if item > 3:
            waiting.append(item - 1)
    return total


@case("statements")
def loop_over_a_chosen_list_that_changes(a):
    items, total = [1, 2] if a % 2 else [3, 4], 0
    for item in items:
        items[1] = 50
        total += item
    return total


@case("statements")
def try_finally(a):
    done = []
    try:
        try:
            done.append([5, 6][a])
        except IndexError:
            return done
        finally:
            done.insert(0, 9)
    finally:
        done.append(1)
    return done


@case("statements")
def generator_does_not_catch_for_its_loop(a):
    def numbers():
        try:
            yield a
        except IndexError:
            yield 1

    try:
        for nth in numbers():
            found = (3, 4)[nth]
    except IndexError:
        return -1
    return found


@case("statements")
def generators_are_lazy(a):
    box = [a]
    for item, other in zip((box[0] for _ in range(9)), (1, 2), strict=False):
        box[0] += item + other
    for item in itertools.islice(map(abs, (box[0] for _ in range(9))), 2):
        box[0] += item
    return box[0]


@case("statements")
def closure_sees_a_later_variable(a):
    functions = [lambda: late]
    late = a
    return functions[0]()


@case("statements")
def walrus_in_a_comprehension(a):
    last = 0
    return sum([last := a + nth for nth in range(2)]) + 100 * last


@case("statements")
def match(a):
    match a % 2, None if a > 3 else a:
        case 0, None:
            return 1
        case 1, 1 | 3:
            return 2
    return 3


@case("statements")
def sign_of_zero(a):
    return math.atan2(0.0 if a % 2 else -0.0, -1.0)


@case("statements")
def draws(a):
    return random.randint(0, 9) + (np.random.rand() if a else 0)


class Parent:
    def __call__(self, a):
        return 2 * a

    def __getattr__(self, name):
        raise AttributeError(name)


@case("statements")
class InheritanceAndProperties(Parent):
    @property
    def level(self):
        return self._level + 1

    @level.setter
    def level(self, value):
        self._level = value

    def __call__(self, a):
        if a > 3:
            self.level = a
        return super().__call__(a) + getattr(self, "level", -50) + 100 * hasattr(self, "_level")


@case("statements")
class EnumNoneAndLog:
    def __init__(self):
        self.light, self.since, self.log = Light.RED, None, []

    def __call__(self, a):
        self.log.append({"time": time.time(), "text": f"{a / 3:.2f}"})
        self.light = Light(a % 2)
        self.since = None if self.light is Light.RED else (self.since or 0) + 1
        return (self.since or -1) + 10 * callable(abs if a else None)


@case("containers")
class KeptIterator:
    def __init__(self):
        self.prices = iter([3, 1, 4, 1, 5])

    def __call__(self, a):
        return next(self.prices, -1) if a else sum(self.prices)


@case("containers")
class NoneIsRuledOut:
    def __init__(self):
        self.target = None

    def drawn(self, a):
        while True:
            place = [random.randrange(3), 1]
            if place[0] != a:
                return place

    def __call__(self, a):
        if a % 2:
            self.target = self.drawn(a) if (np.array(self.drawn(a)) - 1).any() else None
        if self.target is None or a == 4:
            return -1
        return (np.array(self.target) - 1)[0]


@case("aliases")
class ArraysInPlace:
    def __init__(self):
        self.grid = self.same = np.zeros((2, 2))

    def __call__(self, a):
        row = self.grid[a % 2]
        row += a
        return self.same[0, 1] - 2 * self.same[1, 0]


@case("aliases")
class PartOfASharedObject:
    def __init__(self):
        self.job = self.same = Job(0, [0])

    def __call__(self, a):
        self.job.tags[0] += a
        return self.same.tags[0]


@case("aliases")
class SharedListOfLists:
    def __init__(self):
        self.last = [0]
        self.rows = self.same = deque([self.last], 2)

    def __call__(self, a):
        if a > 3:
            self.last = [a]
            self.rows.append(self.last)
        self.last[0] += 1
        return self.same[0][0] + 20 * self.same[-1][0]


@case("aliases")
def object_put_in_a_list_by_a_loop(a):
    job, held = Job(1), []
    while a > 2:
        held, a = [job], a - 1
    job.size = 7
    return held[0].size if held else 0


@case("aliases")
class ObjectsMadeInALoop:
    def __init__(self):
        self.bays = [None] * 3

    def __call__(self, a):
        for job in self.bays:
            if job:
                job.size += 1
        while a > 2:
            a -= 1
            self.bays[a % 3] = Job(10 * a)
        return sum(job.size for job in self.bays if job is not None)


@case("aliases")
def frozenset_is_not_changed(a):
    first = second = frozenset([1])
    second |= {a}
    return len(first) + 10 * len(second) + 100 * (first == {1})


class Shelf(list):
    def __bool__(self):
        return self[0] > 2

    def __iter__(self):
        yield self[1]


class Options(dict):
    def __getattr__(self, name):
        return self[name]


SHELF, OPTIONS, SPACE = Shelf([1, 2]), Options(rate=3), SimpleNamespace(rate=4)


@case("containers")
def subclasses(a):
    own = SimpleNamespace(rate=a)
    own.rate += OPTIONS.rate + SPACE.rate
    return own.rate + 20 * bool(SHELF) + 40 * sum(SHELF) + 200 * sum(SHELF[:])


@case("containers")
def containers_of_unlike_types_are_equal(a):
    counts = defaultdict(int, {"a": a})
    return (counts == {"a": 1}) + 2 * (tuple(x for x in (1, 2, 3) if x < a) == (1, 2))


@case("containers")
def views_of_a_dict(a):
    prices = {}
    values = prices.values()
    was_full = bool(values)
    prices["a"] = a
    if a > 2:
        prices["b"] = 1
    total = 0
    for key, price in prices.items():
        total += price
        if key == "a" and "b" in prices:
            prices["b"] = 30
    return total + 100 * sum(values) + 1000 * was_full + 2000 * bool(range(a))


@case("containers")
def what_python_forbids(a):
    queue = deque([1, 2], 2)
    try:
        if a == 0:
            queue.insert(0, 1)
        if a == 1:
            return len(queue[1:])
        if a == 2:
            _, *_, _ = [1]
        for _ in queue:
            if a == 3:
                queue.pop()
    except (IndexError, TypeError, ValueError, RuntimeError):
        return -1
    return 0


@case("containers")
class Cache:
    def __init__(self):
        self.items = OrderedDict()

    def __call__(self, a):
        self.items[a] = a
        self.items.move_to_end(a)
        return self.items.popitem(last=False)[0] if len(self.items) > 2 else -1


@case("containers")
def keys_and_heaps(a):
    heap = [1, 3]
    least = heapq.heappushpop(heap, a) + min([Job(a), Job(2)], key=attrgetter("size")).size
    return least + 10 * heapq.nlargest(1, [(a, 1), (3, 2)], key=itemgetter(0))[0][1]


@case("containers")
def counter(a):
    counts = Counter("aab")
    counts["b"] += a
    return counts.most_common(1)[0][1] + 10 * (counts == {"a": 2, "b": 3})


def sums(state):
    total = 1
    while True:
        total += state["total"]
        yield total
        total -= 2


def some(state, count):
    for nth in range(count):
        if state["total"] > 9:
            return
        yield 10 * nth


@case("kept")
class KeptGenerators:
    def __init__(self):
        self.state = {"total": 0}
        self.endless, self.finite = sums(self.state), some(self.state, 3)
        self.shifts = itertools.cycle([1, 5, 2])

    def __call__(self, a):
        self.state["total"] += a
        return next(self.finite, -1) + (next(self.endless) if a else 0) * next(self.shifts)


@case("kept")
class OrderOfKeys:
    def __init__(self):
        self.seen = {}

    def __call__(self, a):
        self.seen["abcdef"[a]] = a + len(self.seen)
        if a > 3:
            self.seen.pop("b", None)
        return sum(nth * item for nth, item in enumerate(self.seen.values()))


@case("kept")
class SortedAndQueued:
    def __init__(self):
        self.waiting = queue.Queue(2)

    def __call__(self, a):
        last = self.waiting.get() if self.waiting.full() else 0
        self.waiting.put(a)
        levels = [1, 3, 3]
        bisect.insort(levels, a)
        return 10 * bisect.bisect_left(levels, last) + levels[1]


@case("kept")
def draws_with_a_fixed_seed(a):
    rng, places = np.random.default_rng(7), [*range(6)]
    rng.shuffle(places)
    return rng.random(6)[places[a]] + random.Random(3).randrange(100)


def draw_again(a, tries=0):
    drawn = random.randrange(4)
    if drawn == a % 4:
        return draw_again(a, tries + 1)
    return drawn + 10 * tries


@case("statements")
def function_that_ends_by_calling_itself(a):
    return draw_again(a)


@dataclass(order=True)
class Offer:
    price: int
    name: str = field(compare=False)


@case("containers")
def sorts_of_objects_and_words(a):
    offers = [Offer(a % 3, "b"), Offer(1, "c"), Offer(2, "a")][: 2 + a % 2]
    word = sorted(["b", "abc"[a % 3]])[1]
    first = sorted(offers, reverse=True)[0]
    return ord(first.name) + 200 * (word == "b") + 400 * sorted([[a, 1], [2, 0]])[0][1]


@case("aliases")
class DeepCopies:
    """One job is in two places, and so is its copy."""

    def __init__(self):
        self.jobs = [Job(0)]
        self.current = self.jobs[0]

    def __call__(self, a):
        if a < 2:
            self.jobs.append(Job(a))
            self.current = self.jobs[-1]
        jobs, current = copy.deepcopy((self.jobs, self.current))
        current.size += 10
        is_own = {id(self.current)} & {id(jobs[-1]), id(self.jobs[0])}
        return jobs[-1].size + 100 * self.jobs[-1].size + 1000 * len(is_own)


@case("statements")
def patterns_with_parts(a):
    match [Job(a), {"size": a}, (a, 1, 2), None][a % 4]:
        case Job(0):
            return 7
        case Job(size=size) | {"size": size}:
            return 10 + size
        case (first, *rest):
            return first + sum(rest)
    return -1


@case("containers")
def distances_by_a_dict(a):
    """Its first keys are constants that only some branches set, and the later ones are computed."""
    waiting, found = deque([0]), {0: 0}
    while waiting:
        at = waiting.popleft()
        for to in (at + 1, at + 3):
            if to < 6 and to != a and to not in found:
                found[to] = found[at] + 1
                waiting.append(to)
    return list(found)[-1] + 10 * found.get(4, 9)


@case("containers")
def lists_that_vary_are_arranged(a):
    items = [1, 1, a, 2][: 2 + a % 3]
    best = max(sum(x) % 5 for k in range(1, 3, a % 2 + 1) for x in itertools.combinations(items, k))
    firsts, _ = zip(*[(item, 0) for item in items])  # noqa: B905
    longest = max(len(list(group)) for _, group in itertools.groupby(items))
    return best + 10 * sum(firsts) + 200 * longest


def reads_attributes_after_a_change(a):
    job = Job(1)
    attributes = vars(job)
    job.size = a
    return attributes["size"]


@case("statements")
def iterators_read_a_list_as_they_go(a):
    items, total = [1, 2, 3], 0
    for x in itertools.islice(items, 3):
        total, items[2] = total + x, a
    for x, _ in itertools.zip_longest(items, [0]):
        total, items[2] = total + x, 2 * a
    for x, _ in zip(items, (n for n in range(3)), strict=False):
        total, items[2] = total + x, 3 * a
    return total


@case("statements")
def a_pattern_fails_at_a_missing_attribute(a):
    match Job(a):
        case Job(owner=1):
            return -1
    return a


def results_of(cases, a):
    """By halves, as a long loop would be compiled into one that chooses among the cases."""
    if half := len(cases) // 2:
        return results_of(cases[:half], a) + results_of(cases[half:], a)
    result = cases[0](a)
    return [sum(result) + 100 * len(result) if isinstance(result, list) else result]


def program_of(cases):
    class Env(Base):
        def start(self):
            self.cases = tuple(each() if isinstance(each, type) else each for each in cases)

        def play(self, a):
            return results_of(self.cases, a)

    return Env


@pytest.mark.parametrize("group", CASES)
def test_constructs_agree_with_python(group):
    for actions, ours, theirs in steps_of(program_of(CASES[group]), episodes=6, length=8):
        assert isinstance(theirs, np.ndarray), theirs
        assert isinstance(ours, np.ndarray), ours
        names = [each.__name__ for each in CASES[group]]
        found, wanted = (dict(zip(names, x.tolist(), strict=False)) for x in (ours, theirs))
        assert found == pytest.approx(wanted), actions


class KeptView:
    def __init__(self):
        self.grid = np.zeros((2, 2))
        self.row = self.grid[0]

    def __call__(self, a):
        self.grid[0, 0] += a
        return self.row[0]


def skips_what_may_raise(a):
    try:
        format(a / 3, "d")
    except ValueError:
        return 1
    return 0


def skips_an_effect(a):
    done = []
    _ = [done.append(x) for x in str(a / 3)]
    return len(done)


def sets_an_unknown_key(a):
    seen = {}
    seen.setdefault(str(a / 3), 1)
    return len(seen)


def reads_an_exception(a):
    try:
        raise ValueError(a)
    except ValueError as error:
        return len(error.args)


@cache
def cached_list():
    return [0]


def changes_a_cached_result(a):
    cached_list()[0] += a
    return cached_list()[0]


def zips_one_iterator_twice(a):
    numbers = iter([1, 2, 3, a])
    return sum(x * y for x, y in zip(numbers, numbers, strict=False))


def draws_a_varying_amount_with_a_fixed_seed(a):
    rng = np.random.default_rng(7)
    return (a and rng.random()) + rng.random()


def matches_a_range(a):
    match range(a):
        case [_]:
            return 1
    return 0


def compares_a_view(a):
    return {"a": a}.keys() == {"a"}


@pytest.mark.parametrize(
    ("each", "reason"),
    [
        (KeptView, "of which a slice was kept"),
        (skips_what_may_raise, "on a computed value"),
        (skips_an_effect, "on a computed value"),
        (sets_an_unknown_key, "on a computed value"),
        (reads_an_exception, "reads an exception"),
        (changes_a_cached_result, "a cached result"),
        (zips_one_iterator_twice, "must take turns"),
        (draws_a_varying_amount_with_a_fixed_seed, "a fixed seed"),
        (reads_attributes_after_a_change, "whose __dict__ was kept"),
        (compares_a_view, "a view of a dict"),
        (matches_a_range, "a pattern that is not compiled"),
    ],
)
def test_what_would_differ_is_refused(each, reason):
    with pytest.raises(Refusal, match=rf"test_language\.py:\d+ .*{reason}"):
        steps_of(program_of([each]), episodes=0, length=0)


def counts_down(n):
    if n == 0:
        return 7
    return counts_down(n - 1)


def test_a_function_that_ends_by_calling_itself_stops_at_pythons_depth():
    assert not differences([counts_down], [{"n": 50}, {"n": 50_000}])
