"""Counting the kernels, host waits and bytes in the text of a program compiled for a GPU.

The host waits for the card wherever it must read a value to know what to launch next: at each
iteration of a loop of unknown length, and at each branch. Bytes are those that kernels read and
write, with no allowance for the cache. None of this is a timing.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

_HEADER = re.compile(r"(?P<entry>ENTRY )?%(?P<name>\S+) \(.*\{$")
_LINE = re.compile(
    r"\s+(?:ROOT )?%(?P<name>\S+) = (?P<result>.+?) (?P<opcode>[a-z][a-z0-9-]*)"
    r"\((?P<operands>.*?)\)(?P<rest>, .*)?$"
)
_ARRAY = re.compile(r"\b(?:pred|[a-z]+(?P<bits>\d+)\w*)\[(?P<sizes>[\d,]*)\]")
_REFERENCE = re.compile(r"%([^\s,)}]+)")

# These name memory or order other work, and launch nothing.
_FREE = {
    *("parameter", "constant", "bitcast", "tuple", "get-tuple-element"),
    *("opt-barrier", "after-all", "add-dependency", "partition-id"),
}
_SLICES = {"slice", "dynamic-slice", "gather"}
# These change their first operand in place. The number is that of the operand that they write.
_IN_PLACE = {"dynamic-update-slice": 1, "scatter": 2}


class Count(NamedTuple):
    kernels: int = 0
    waits: int = 0
    bytes: float = 0

    def plus(self, other: "Count", times: int = 1) -> "Count":
        return Count(
            self.kernels + times * other.kernels,
            self.waits + times * other.waits,
            self.bytes + times * other.bytes,
        )


@dataclass
class Block:
    """The kernels of a whole program, of one iteration of a loop, or of a branch."""

    turns: int | None = 1  # its iterations, or None if the host must wait to learn their number
    kernel_bytes: list[float] = field(default_factory=list)  # of each kernel it launches itself
    inner: list["Block"] = field(default_factory=list)

    @property
    def count(self) -> Count:
        """The totals of one iteration, with each inner block of unknown length taken once."""
        count = Count(len(self.kernel_bytes), int(self.turns is None), sum(self.kernel_bytes))
        for block in self.inner:
            count = count.plus(block.count, 1 if block.turns is None else block.turns)
        return count

    def waiting(self) -> Iterator["Block"]:
        """The blocks within this one that make the host wait, outer ones first."""
        for block in self.inner:
            if block.turns is None:
                yield block
            yield from block.waiting()


class _Instruction(NamedTuple):
    name: str
    size: int  # of its result, in bytes
    opcode: str
    operands: list[str]
    rest: str

    def attribute(self, pattern: str) -> str:
        found = re.search(pattern, self.rest)
        return found[1] if found else ""

    def computation(self, key: str) -> str:
        return self.attribute(rf"\b{key}=%([^\s,]+)")


_Computation = dict[str, _Instruction]
"""Instructions by name. Operands come before their users, and the last one is the result."""


def blocks_of(text: str) -> Block:
    """The loops, branches and kernels of ``compiled.as_text()``."""
    computations, entry = _parsed(text)

    def block_of(turns: int | None, *names: str) -> Block:
        block = Block(turns)
        for name in names:
            add(block, computations[name])
        return block

    def add(block: Block, computation: _Computation) -> None:
        for each in computation.values():
            if each.opcode == "while":
                body, condition = each.computation("body"), each.computation("condition")
                if turns := each.attribute(r'"known_trip_count":\{"n":"(\d+)"'):
                    block.inner.append(block_of(int(turns), body))
                else:
                    block.inner.append(block_of(None, body, condition))
            elif each.opcode == "conditional":
                named = _REFERENCE.findall(each.rest.partition("metadata=")[0])
                branches = [block_of(None, name) for name in named if name in computations]
                block.inner.append(max(branches, key=lambda branch: branch.count))
            elif each.opcode == "fusion":
                block.kernel_bytes.append(_fused_bytes(computations[each.computation("calls")]))
            elif each.opcode == "call":
                add(block, computations[each.computation("to_apply")])
            elif each.computation("calls"):  # it is started here, and runs beside what follows
                add(block, computations[each.computation("calls")])
            elif each.opcode not in _FREE and not each.opcode.endswith("-done"):
                read = sum(computation[name].size for name in each.operands)
                block.kernel_bytes.append(read + each.size)

    return block_of(1, entry)


def _parsed(text: str) -> tuple[dict[str, _Computation], str]:
    """All computations, and the name of the program's own."""
    computations: dict[str, _Computation] = defaultdict(dict)
    current = entry = ""
    for line in text.splitlines():
        if header := _HEADER.match(line):
            current = header["name"]
            entry = current if header["entry"] else entry
        elif found := _LINE.match(line):
            name, operands = found["name"], _REFERENCE.findall(found["operands"])
            computations[current][name] = _Instruction(
                name, _size(found["result"]), found["opcode"], operands, found["rest"] or ""
            )
    if not entry:
        raise ValueError("this is not the text of a compiled program")
    return dict(computations), entry


def _size(result: str) -> int:
    return sum(
        math.ceil(int(array["bits"] or 8) / 8)
        * math.prod(int(size) for size in array["sizes"].split(",") if size)
        for array in _ARRAY.finditer(result)
    )


def _fused_bytes(fusion: _Computation) -> float:
    """What one kernel reads and writes. Of an array that it slices, it reads only that part."""
    *_, result = fusion.values()
    share_used: dict[str, float] = defaultdict(float, {result.name: 1})
    read = 0.0
    for each in reversed(fusion.values()):
        share = min(share_used[each.name], 1)
        if each.opcode == "parameter":
            read += share * each.size
        for nth, name in enumerate(dict.fromkeys(each.operands)):
            if nth == 0 and each.opcode in _SLICES:
                share_used[name] += share * each.size / max(fusion[name].size, 1)
            elif nth > 0 or each.opcode not in _IN_PLACE:
                share_used[name] += share
    return read + _written(fusion, result)


def _written(fusion: _Computation, result: _Instruction) -> int:
    if result.opcode in ("tuple", "bitcast"):
        return sum(_written(fusion, fusion[name]) for name in result.operands)
    if result.opcode in _IN_PLACE:
        return fusion[result.operands[_IN_PLACE[result.opcode]]].size
    return result.size
