"""Replay buffers on disk, beside the checkpoint that holds their members.

They may fill most of the memory, so they are written from where they lie, a little at a time, and
only as far as they are filled. Reading a policy never opens them.
"""

import itertools
import math
import os
import struct
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import jax
import numpy as np

from jaxtune.core.errors import ConfigError, StorageError
from jaxtune.core.types import PyTree
from jaxtune.store.checkpoints import Damaged

_BLOCK_BYTES = 32 * 2**20
_LENGTHS_IN_HEADER = 26  # their offset in a zip entry's local header


def write(
    folder: Path,
    part: str,
    leaves: Sequence[jax.Array],
    members: np.ndarray,
    starts: np.ndarray,
    filled: np.ndarray,
) -> None:
    """A file for each of this process's devices, of leaves [slots × policies, envs, capacity, ...].

    `members` [slots] has -1 for a spare slot. For each buffer, `starts` says where its next row
    goes, and `filled` how many it has.
    """
    policies, (envs, capacity) = len(leaves[0]) // len(members), leaves[0].shape[1:3]
    # In a buffer that has wrapped round, the rows from here to its end are the oldest.
    oldest = np.where(filled > starts, starts, capacity).reshape(-1, policies, envs)

    def write_device(*shards: jax.Shard) -> None:
        first = (shards[0].index[0].start or 0) // policies
        own = slice(first, first + len(shards[0].data) // policies)
        notes = {"members": members[own], "oldest": oldest[own], "capacity": np.array(capacity)}
        blocks = _blocks([shard.data for shard in shards], policies, int(filled[own].max()))
        _write_archive(folder / f"{part}-{first}.npz", itertools.chain(notes.items(), blocks))

    with ThreadPoolExecutor() as pool:
        list(pool.map(write_device, *(leaf.addressable_shards for leaf in leaves)))


def _write_archive(path: Path, arrays: Iterable[tuple[str, np.ndarray]]) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            with zipfile.ZipFile(file, "w") as archive:
                for name, array in arrays:
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                        np.lib.format.write_array(entry, array)
            os.fsync(file.fileno())
    except OSError as error:
        path.unlink(missing_ok=True)
        raise StorageError.writing(path, error) from error


def _blocks(shards: list[PyTree], policies: int, rows: int) -> Iterator[tuple[str, np.ndarray]]:
    """Named parts [slots, policies, envs, rows, ...] of the first `rows` of each buffer."""
    for nth, shard in enumerate(shards):
        is_here = next(iter(shard.devices())).platform == "cpu"
        whole = np.from_dlpack(shard) if is_here else shard  # a view, which keeps no hold on it
        n_slots, capacity = len(shard) // policies, shard.shape[2]
        row_bytes = shard.nbytes // n_slots // capacity
        slots = max(_BLOCK_BYTES // max(row_bytes * capacity, 1), 1)
        step = max(_BLOCK_BYTES // max(row_bytes, 1), 1)
        for slot in range(0, n_slots, slots):
            for row in range(0, rows, step):
                part = whole[slot * policies : (slot + slots) * policies, :, row : row + step]
                block = np.ascontiguousarray(np.asarray(part)[:, :, : rows - row])
                shape = len(block) // policies, policies, *block.shape[1:]
                yield f"{nth}-{slot}-{row}", block.reshape(shape)


@contextmanager
def _reading(folder: Path) -> Iterator[None]:
    try:
        yield
    except ConfigError:
        raise
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error):
        problem = f"{folder} is missing or damaged. Restore it from a copy, or start anew."
        raise Damaged(problem) from None


def check(folder: Path, members: np.ndarray) -> None:
    """Raise Damaged unless the buffers of these members are whole."""
    found = []
    with _reading(folder):
        for path in folder.glob("*.npz"):
            with np.load(path) as archive:
                if archive.zip.testzip():
                    raise ValueError
                found += archive["members"].tolist()
        if not np.isin(members, found).all():
            raise ValueError


def read(folder: Path, leaves: list[np.ndarray], members: np.ndarray) -> None:
    """Fill each slot of `leaves` with the buffers of its member, where that is not -1."""
    slot_of = {member: slot for slot, member in enumerate(members.tolist()) if member >= 0}
    with _reading(folder):
        for path in folder.glob("*.npz"):
            with np.load(path) as archive:
                stored = archive["members"].tolist()
                if not slot_of.keys() & stored:
                    continue
                wanted = np.flatnonzero(np.isin(stored, list(slot_of)))
                for nth, row, place, part in _parts_of(path, archive.zip, wanted):
                    leaves[nth][slot_of[stored[place]], :, :, row : row + part.shape[2]] = part
                before = int(archive["capacity"])
                for member, oldest in zip(stored, archive["oldest"], strict=True):
                    for leaf in leaves if member in slot_of else ():
                        _keep_in_order(leaf[slot_of[member]], oldest, before)


def _parts_of(
    path: Path, archive: zipfile.ZipFile, wanted: np.ndarray
) -> Iterator[tuple[int, int, int, np.ndarray]]:
    """The parts of the `wanted` slots of a file: their leaf, first row, slot and rows.

    A block holds many slots, and the others' are skipped. Else loading a few slots at a time
    would read the whole file again and again.
    """
    blocks = [
        (*map(int, x.filename.removesuffix(".npy").split("-")), x.header_offset)
        for x in archive.infolist()
        if x.filename[0].isdecimal()
    ]
    firsts = np.array(sorted({(nth, first) for nth, first, *_ in blocks})).reshape(-1, 2)
    needed = set()
    for nth in np.unique(firsts[:, 0]).tolist():
        own = firsts[firsts[:, 0] == nth, 1]
        needed |= {(nth, x) for x in own[own.searchsorted(wanted, "right") - 1].tolist()}
    with path.open("rb") as file:
        for nth, first, row, offset in (block for block in blocks if block[:2] in needed):
            # An entry is not compressed. Its header ends with the lengths of two further fields.
            file.seek(offset + _LENGTHS_IN_HEADER)
            file.seek(sum(struct.unpack("<HH", file.read(4))), os.SEEK_CUR)
            np.lib.format.read_magic(file)
            (slots, *shape), _, dtype = np.lib.format.read_array_header_1_0(file)
            start, size = file.tell(), math.prod(shape) * dtype.itemsize
            for slot in wanted[(wanted >= first) & (wanted < first + slots)].tolist():
                file.seek(start + (slot - first) * size)
                yield nth, row, slot, np.frombuffer(file.read(size), dtype).reshape(shape)


def _keep_in_order(buffers: np.ndarray, oldest: np.ndarray, before: int) -> None:
    """Buffers grow with `total_steps`. Their oldest rows must then move to the end again."""
    for place in np.argwhere(oldest < before) if buffers.shape[2] > before else ():
        buffer, first = buffers[tuple(place)], oldest[tuple(place)]
        buffer[first - before :] = buffer[first:before]
