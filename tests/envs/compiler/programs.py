"""Small random environments, as source. Numbers stay small and exact, so none may differ at all."""

import random

HEADER = """\
from collections import deque
from dataclasses import dataclass, field
from enum import Enum

import numpy as np

from tests.envs.compiler.stepping import Base


class Mode(Enum):
    A = 0
    B = 1
    C = 2


@dataclass
class Job:
    size: int
    tags: list = field(default_factory=list)


def digest(items):
    return len(items) + 8 * sum((nth + 1) * item for nth, item in enumerate(items))
"""

# Each part of the state: how it starts, and what is observed of it.
STATE = {
    "numbers": (
        "self.f, self.flag = 0.5, False",
        "self.f, self.flag",
    ),
    "options": (
        "self.maybe, self.mode = None, Mode.A",
        "-9 if self.maybe is None else self.maybe, self.mode.value",
    ),
    "arrays": (
        "self.v = np.arange(3); self.w = self.v; self.grid = np.zeros((2, 3), int)",
        "*self.v, *self.w, *self.grid.ravel()",
    ),
    "lists": (
        "self.xs = [1, 2]; self.ys = self.xs",
        "digest(self.xs), digest(self.ys)",
    ),
    "rows": (
        "self.row = [1]; self.rows = [self.row, [2]]; self.same = self.rows",
        "digest(self.row), digest([digest(x) % 31 for x in self.rows]), sum(map(len, self.same))",
    ),
    "points": (
        "self.at = np.zeros(2, int); self.trail = deque([self.at], maxlen=3)",
        "*self.at, digest([x[0] + 2 * x[1] for x in self.trail])",
    ),
    "table": (
        "self.last = Job(1); self.table = {}; self.marks = {1}",
        "self.last.size, digest([x.size for x in self.table.values()]), digest(sorted(self.marks))",
    ),
    "queue": ("self.q = deque([3], maxlen=3)", "digest(self.q)"),
    "dicts": (
        "self.d = {'a': 1, 'b': 2}; self.e = self.d; self.seen = {}",
        "self.d['a'], self.e['a'], self.e.get('c', -1), len(self.d), digest(self.seen.values())",
    ),
    "jobs": (
        "self.job = Job(1); self.other = Job(2); self.jobs = [self.job]",
        "self.job.size, self.other.size, len(self.job.tags), len(self.other.tags),"
        " self.job is self.other, digest([x.size + len(x.tags) for x in self.jobs])",
    ),
}

# In these, {i} is an integer, {c} a condition, {k} an index that may be out of range.
INTEGERS = {
    "": [
        "({i} + {i})",
        "({i} - {i})",
        "({i} * {i} % 7)",
        "({i} // 2)",
        "min({i}, {i})",
        "abs({i})",
        "({i} if {c} else {i})",
        "int(self.np_random.integers(4))",
        "({i} or {i})",
    ],
    "numbers": ["int(self.f)", "(self.flag + 1)"],
    "options": [
        "(self.maybe or 0)",
        "(self.maybe if self.maybe is not None else 2)",
        "self.mode.value",
    ],
    "arrays": ["int(self.v[{k}])", "int(self.w.sum())", "int(self.grid[{i} % 2, {k}])"],
    "lists": [
        "len(self.xs)",
        "self.ys[{k}]",
        "sum(self.xs[{i} % 3 :])",
        "self.xs.count({i})",
        "max(self.ys, default=0)",
    ],
    "rows": ["len(self.rows[{k}])", "self.same[0][{k}]", "sum(self.row)"],
    "points": ["int(self.at[{k}])", "int(self.trail[{k}].sum())"],
    "table": [
        "self.table.get({i} % 3, self.last).size",
        "len(self.marks)",
        "self.table[a % 2].size",
    ],
    "queue": ["len(self.q)", "self.q[-1]", "sum(self.q)"],
    "dicts": ["self.d['a']", "self.e.get('c', 0)", "self.seen.get({i} % 4, 5)", "len(self.seen)"],
    "jobs": ["self.job.size", "self.jobs[{k}].size", "len(self.other.tags)"],
}
CONDITIONS = {
    "": [
        "{i} < {i}",
        "{i} == {i}",
        "{i} % 2",
        "a > 2",
        "({c} and {c})",
        "({c} or {c})",
        "(not {c})",
        "self.np_random.random() < 0.5",
        "0 < {i} <= 3",
    ],
    "numbers": ["self.flag", "self.f > 1"],
    "options": [
        "self.maybe is None",
        "(self.maybe is not None and self.maybe > 1)",
        "self.maybe",
        "self.mode is Mode.B",
        "self.mode != Mode.A",
    ],
    "arrays": ["(self.v > {i}).any()", "self.v is self.w"],
    "lists": ["self.xs", "{i} in self.ys", "self.xs == self.ys", "self.xs is self.ys"],
    "rows": ["self.row in self.rows", "self.same and self.same[0] is self.row"],
    "points": ["self.trail[-1] is self.at"],
    "table": ["{i} in self.table", "{i} in self.marks"],
    "queue": ["self.q", "{i} in self.q"],
    "dicts": ["'c' in self.d", "{i} in self.seen"],
    "jobs": ["self.jobs", "any(each is self.job for each in self.jobs)"],
}
STATEMENTS = {
    "": [
        "x = {i} % 9",
        "y = {i} % 9",
        "x, y = y, x",
        "self.n = (self.n + {i}) % 11",
        "assert {c} or {c} or a",
    ],
    "numbers": [
        "self.f = (self.f + {i} / 4) % 8",
        "self.flag = bool({c})",
        "self.f = {i} % 5",
        "self.f = 6 // ({i} % 5) * 0.5",
    ],
    "options": [
        "self.maybe = {i} % 5 if {c} else None",
        "self.mode = Mode({i} % 3)",
        "self.mode = Mode.C",
        "x = (self.maybe + 1) % 9 if {c} else x",
    ],
    "arrays": [
        "self.v[{k}] = {i} % 9",
        "self.w += 1",
        "self.w = self.v",
        "self.w = self.v.copy()",
        "self.v = self.v % 5",
        "self.v, self.w = self.w, self.v",
        "self.grid[{i} % 2] = self.w",
        "row = self.grid[{i} % 2]; row[{k}] += 1",
        "part = self.v[1:]; part[:] = {i} % 9",
        "(self.v if {c} else self.w)[0] = {i} % 9",
    ],
    "lists": [
        "self.xs.append({i} % 9) if len(self.xs) < 5 else None",
        "self.ys = self.xs",
        "x = self.ys.pop({k})",
        "self.ys = self.xs[:]",
        "self.xs[{k}] = {i} % 9",
        "self.xs.sort()",
        "self.xs = [each for each in self.ys if each != x]",
        "self.ys = [{i} % 9, y]",
        "self.ys.insert({i}, y) if len(self.ys) < 5 else self.ys.clear()",
        "self.ys.reverse()",
        "(self.xs if {c} else self.ys)[-1] = x",
    ],
    "rows": [
        "self.row = self.rows[{k}]",
        "self.row = [x]",
        "self.rows[{k}] = self.row",
        "self.same = self.rows[:]",
        "self.same = self.rows",
        "self.same.append(self.row) if len(self.same) < 3 else self.same.pop(0)",
        "self.rows[{k}][0] = y",
        "self.row.append(x) if len(self.row) < 3 else self.row.pop()",
        "self.row[0] = {i} % 9",
        "self.rows = [self.row] * ({i} % 2 + 1)",
    ],
    "points": [
        "self.at += 1",
        "self.at = self.at % 3",
        "self.trail.append(self.at)",
        "self.trail.append(self.at.copy())",
        "self.at = self.trail[{k}]",
        "self.trail[{k}][0] = x",
        "self.at[{k}] = y",
    ],
    "table": [
        "self.table[{i} % 3] = self.last",
        "self.last = Job(x)",
        "self.last.size = {i} % 9",
        "self.last = self.table.pop({i} % 3, self.last)",
        "self.table.setdefault({i} % 3, Job(y)).size += 1",
        "self.marks.add({i} % 4)",
        "self.marks.discard({i})",
        "self.marks -= set([x, y])",
    ],
    "queue": [
        "self.q.append({i} % 9)",
        "self.q.appendleft(x)",
        "y = self.q.popleft()",
        "self.q.rotate({i})",
    ],
    "dicts": [
        "self.d['a'] = {i} % 9",
        "self.e['c'] = x",
        "self.d.pop('c', None)",
        "self.e = self.d",
        "self.e = dict(self.d)",
        "self.seen[{i} % 4] = y",
        "self.seen.pop({i} % 4, 0)",
        "y = self.d['c'] if {c} else y",
    ],
    "jobs": [
        "self.job.size = {i} % 9",
        "self.other = self.job",
        "self.job = Job({i} % 9)",
        "self.jobs.append(self.other) if len(self.jobs) < 3 else self.jobs.pop(0)",
        "self.job = self.jobs[{k}]",
        "self.jobs[{k}].size += 1",
        "self.other.tags.append(x) if len(self.other.tags) < 2 else self.other.tags.clear()",
    ],
}
LOOPS = {
    "": ["for y in range({i} % 4):", "for x in (1, 4):", "for y in range(20):"],
    "arrays": ["for x in self.v.tolist():"],
    "lists": ["for x in self.xs[:]:", "for y, x in enumerate(reversed(self.ys[:])):"],
    "rows": ["for self.row in self.rows[:]:"],
    "points": ["for self.at in list(self.trail):"],
    "table": ["for x, self.last in list(self.table.items()):"],
    "queue": ["for y in list(self.q):"],
    "dicts": ["for x, y in list(self.seen.items()):"],
    "jobs": ["for self.other in self.jobs[:]:"],
}


class Writer:
    """Writes the program that has this `seed`."""

    def __init__(self, seed):
        self._random = random.Random(seed)
        self._parts = self._random.sample(sorted(STATE), self._random.choice([1, 1, 1, 2]))
        self._may_call = False

    def source(self):
        helper = [*self._block(1, False, "{i}"), self._filled("return {i}")]
        self._may_call = True
        main = self._block(2, False, "x", least=3)
        start = ["self.n = 0", *(STATE[part][0] for part in self._parts)]
        observed = ", ".join(STATE[part][1] for part in self._parts)
        methods = {
            "start(self)": start,
            "helper(self, a)": ["x, y = a, 2", *helper],
            "main(self, a)": ["x, y = a, self.n", *main, "return x + 9 * y"],
            "play(self, a)": [f"return [self.main(a), self.n, {observed}]"],
        }
        lines = [x for name, body in methods.items() for x in (f"def {name}:", *_indented(body))]
        return "\n".join([HEADER, "class Env(Base):", *_indented(lines), ""])

    def _one_of(self, table):
        part = self._random.choice(["", *self._parts, *self._parts])
        return self._random.choice(table.get(part, table[""]))

    def _filled(self, template, depth=2):
        first, *pieces = template.split("{")
        return first + "".join(self._expression(x[0], depth) + x[2:] for x in pieces)

    def _expression(self, kind, depth):
        if kind == "k":
            return self._filled(self._random.choice(["0", "-1", "{i} % 2", "{i} % 5 - 1"]), depth)
        if kind == "c":
            return self._filled(self._one_of(CONDITIONS), depth - 1) if depth > 0 else "a % 2"
        if depth <= 0 or self._random.random() < 0.5:
            return self._random.choice(["a", "a", "x", "y", "self.n", "1", "3"])
        return self._filled(self._one_of(INTEGERS), depth - 1)

    def _block(self, depth, is_in_loop, result, least=1):
        count = self._random.randint(least, least + 1)
        return [line for _ in range(count) for line in self._statement(depth, is_in_loop, result)]

    def _statement(self, depth, is_in_loop, result):
        def block(is_in_loop=is_in_loop):
            return _indented(self._block(depth - 1, is_in_loop, result))

        def otherwise():
            return ["else:", *block()] if self._random.random() < 0.35 else []

        kinds = ["simple"] * 7 + ["leave"] * (3 if is_in_loop else 1) + ["call"] * self._may_call
        match self._random.choice(kinds + ["if", "if", "for", "for", "while", "try"] * (depth > 0)):
            case "if":
                return [self._filled("if {c}:"), *block(), *otherwise()]
            case "for":
                return [self._filled(self._one_of(LOOPS)), *block(True), *otherwise()]
            case "while":
                name = f"left{depth}"
                test = self._filled(f"while {name} > 0 and {{c}}:")
                return [f"{name} = a", test, f"    {name} -= 1", *block(True), *otherwise()]
            case "try":
                caught = self._random.choice(
                    ["except LookupError:", "except Exception:", "finally:"]
                )
                return ["try:", *block(), caught, *block()]
            case "leave":
                ways = [f"return {result}", *["break", "continue"] * 2 * is_in_loop]
                return [self._filled(f"if {{c}}: {self._random.choice(ways)}")]
            case "call":
                return [self._filled("x = self.helper({i} % 6) % 9")]
        return [self._filled(self._one_of(STATEMENTS))]


def _indented(lines):
    return [f"    {line}" for line in lines]
