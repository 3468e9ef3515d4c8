"""What a function does, reads and writes, from its bytecode: a notebook's has no source file."""

import dis
import functools
import itertools
from collections.abc import Iterator
from types import CodeType
from typing import Literal, NamedTuple

Chain = tuple[str, ...]
"""A name, and the attributes or text keys after it: ``self.config["fee"]`` has three parts."""

# Lines and neighbouring imports decide whether these appear.
_FILLERS = {"NOP", "EXTENDED_ARG", "RESUME", "PUSH_NULL", "PRECALL", "NOT_TAKEN"}
_ATTRIBUTE = ("LOAD_ATTR", "LOAD_METHOD")
_GLOBAL = ("LOAD_GLOBAL", "LOAD_NAME")
_STORES = ("STORE_SUBSCR", "STORE_SLICE", "DELETE_SUBSCR", "STORE_ATTR")
MUTATORS = {"add", "append", "appendleft", "clear", "discard", "extend", "fill", "insert"}
MUTATORS |= {"move_to_end", "pop", "popitem", "popleft", "remove", "setdefault", "sort", "update"}
_INDEXERS = ("loc", "iloc", "at", "iat", "flat")
_NEVER_TWICE = {"time_ns", "perf_counter", "monotonic", "now", "utcnow", "uuid1", "uuid4"}
_NEVER_TWICE |= {"getpid", "gethostname", "mkdtemp", "strftime"}


class Read(NamedTuple):
    chain: Chain
    is_global: bool
    line: int | None


class Write(NamedTuple):
    """`how` tells an assignment from a change in place, and from a clock's reading or the like."""

    chain: Chain
    is_global: bool
    line: int | None
    how: Literal["assigns", "changes", "stamps"]
    is_conditional: bool = False


class Import(NamedTuple):
    module: str
    level: int
    names: tuple[str, ...]  # after `from`


class Effects(NamedTuple):
    """Of a function and those inside it.

    Attributes:
        names: every global and attribute that it mentions.
        stored: the attributes that it sets, on whatever object.
    """

    reads: list[Read]
    writes: list[Write]
    imports: list[Import]
    names: set[str]
    stored: set[str]


def _instructions(code: CodeType) -> list[dis.Instruction]:
    return [each for each in dis.get_instructions(code) if each.opname not in _FILLERS]


def _inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _inner(constant)


def listing(code: CodeType) -> Iterator[str]:
    """Its instructions, without docstrings, file names and line numbers."""
    instructions = _instructions(code)
    offsets = [each.offset for each in instructions]
    yield f"{code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]}"
    for each, following in itertools.pairwise([*instructions, *instructions[:1]]):
        if isinstance(each.argval, CodeType):
            yield from listing(each.argval)
        elif each.opcode in dis.hasjrel:
            yield f"{each.opname} {sum(offset < each.argval for offset in offsets)}"
        elif isinstance(each.argval, frozenset):  # whose order differs between processes
            yield repr(sorted(map(repr, each.argval)))
        elif following.opname != "STORE_NAME" or not following.argval.startswith("__"):
            yield f"{each.opname.replace('METHOD', 'ATTR')} {each.argval!r}"


@functools.lru_cache(maxsize=4096)
def effects_of(code: CodeType) -> Effects:
    found = Effects([], [], [], set(), set())
    for each in _inner(code):
        instructions = _instructions(each)
        accesses = list(_accesses(instructions))
        reads = [x for x in accesses if isinstance(x, Read)]
        stamped = {x.line for x in reads if x.is_global and _is_never_twice(x.chain)}
        found.reads.extend(reads)
        for write in (x for x in accesses if isinstance(x, Write)):
            found.writes.append(write._replace(how="stamps") if write.line in stamped else write)
        found.imports.extend(_imports(each, instructions))
        found.names.update(each.co_names)
        found.stored.update(x.argval for x in instructions if x.opname == "STORE_ATTR")
    return found


def _is_never_twice(chain: Chain) -> bool:
    return chain[-1] in _NEVER_TWICE or {*chain} == {"time"}


def _start(instruction: dis.Instruction) -> tuple[int | None, int | None]:
    place = instruction.positions or dis.Positions()
    return place.lineno, place.col_offset


def _accesses(instructions: list[dis.Instruction]) -> Iterator[Read | Write]:
    # The `x` of ``x[i][j] = 0`` or of ``x[i].append(0)`` starts where the writing instruction does.
    written_at = {
        _start(each)
        for each in instructions
        if each.opname in _STORES or (each.opname in _ATTRIBUTE and each.argval in MUTATORS)
    }
    branches = [(x.offset, x.argval) for x in instructions if "_IF_" in x.opname]
    padded = instructions + instructions[:1] * 2
    for nth, each in enumerate(instructions):
        line, is_global = _start(each)[0], each.opname in _GLOBAL
        if each.opname in ("STORE_GLOBAL", "STORE_NAME", "STORE_DEREF"):
            yield Write((each.argval,), each.opname != "STORE_DEREF", line, "assigns")
        if not (is_global or each.opname == "LOAD_DEREF" or "LOAD_FAST" in each.opname):
            continue
        # From Python 3.13 on, one instruction may load two variables.
        *others, root = each.argval if isinstance(each.argval, tuple) else [each.argval]
        yield from (Read((name,), False, line) for name in others)
        chain, end = _chain_from(root, padded, nth + 1)
        after, then = padded[end : end + 2]
        is_key = after.opname == "LOAD_CONST" and isinstance(after.argval, str)
        if after.opname == "STORE_ATTR" or (is_key and then.opname == "STORE_SUBSCR"):
            may_be_skipped = any(start < each.offset < stop for start, stop in branches)
            yield Write((*chain, after.argval), is_global, line, "assigns", may_be_skipped)
            continue
        is_augmented = after.opname == "COPY" and then.opname == "LOAD_ATTR"  # x.y += 1
        if is_augmented or (is_key and then.opname == "COPY"):  # or x["y"] += 1
            chain = (*chain, (after if is_key else then).argval)
            yield Write(chain, is_global, line, "changes")
        elif len(chain) > 1 and chain[-1] in MUTATORS:
            yield Write(chain[:-1], is_global, line, "changes")
        elif _start(padded[end - 1]) in written_at:
            is_indexer = len(chain) > 1 and chain[-1] in _INDEXERS
            yield Write(chain[:-1] if is_indexer else chain, is_global, line, "changes")
        yield Read(chain, is_global, line)


def _chain_from(root: str, instructions: list[dis.Instruction], nth: int) -> tuple[Chain, int]:
    """The chain that goes on at the `nth` instruction, and where it ends."""
    chain = [root]
    while True:
        each, then = instructions[nth : nth + 2]
        is_index = then.opname == "BINARY_SUBSCR" or then.argrepr == "[]"
        is_key = each.opname == "LOAD_CONST" and isinstance(each.argval, str) and is_index
        if each.opname not in _ATTRIBUTE and not is_key:
            return tuple(chain), nth
        chain.append(each.argval)
        nth += 1 + is_key


def _imports(code: CodeType, instructions: list[dis.Instruction]) -> Iterator[Import]:
    is_by_name = "import_module" in code.co_names or "__import__" in code.co_names
    for nth, each in enumerate(instructions):
        if each.opname == "IMPORT_NAME":
            level, names = (x.argval for x in instructions[nth - 2 : nth])
            yield Import(each.argval, level, names or ())
        elif is_by_name and each.opname == "LOAD_CONST" and isinstance(each.argval, str):
            yield Import(each.argval, 0, ())
