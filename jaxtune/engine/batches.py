"""A whole training function, vmapped over a batch of members on each device."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxtune.core.errors import users_code
from jaxtune.core.keys import key_of
from jaxtune.core.types import PyTree
from jaxtune.engine.cpu import linear_algebra
from jaxtune.engine.devices import distributed
from jaxtune.engine.devices.backend import options_for
from jaxtune.engine.graph import rewritten_throughout
from jaxtune.engine.phase import AXIS


@dataclass(frozen=True, eq=False)
class BatchProgram:
    """`function` takes a key and the floats with these `names`. Each device runs `width` of it."""

    function: Callable[[jax.Array, Mapping[str, jax.Array]], PyTree]
    names: Sequence[str]
    devices: Sequence[jax.Device]
    width: int
    deterministic: bool

    @property
    def slots(self) -> int:
        return self.width * len(self.devices)

    @cached_property
    def _by_member(self) -> NamedSharding:
        return NamedSharding(Mesh(np.array(self.devices), (AXIS,)), PartitionSpec(AXIS))

    @cached_property
    def compiled(self) -> jax.stages.Compiled:
        def one(identity: jax.Array, values: Mapping[str, jax.Array]) -> PyTree:
            return self.function(key_of(identity), values)

        def column(*shape: int, dtype: type) -> jax.ShapeDtypeStruct:
            own = jax.dtypes.canonicalize_dtype(dtype)
            return jax.ShapeDtypeStruct((self.slots, *shape), own, sharding=self._by_member)

        mesh, spec = self._by_member.mesh, self._by_member.spec
        batched = jax.vmap(one)
        if self.devices[0].platform == "cpu":
            batched = rewritten_throughout(batched, linear_algebra.RULES)
        sharded = jax.shard_map(batched, mesh=mesh, in_specs=spec, out_specs=spec, check_vma=False)
        shapes = column(3, dtype=np.uint32), {name: column(dtype=float) for name in self.names}
        options = options_for("train", self.devices[0].platform, self.deterministic)
        with users_code("vmapping the function over the devices", "train"):
            lowered = jax.jit(sharded, keep_unused=True).lower(*shapes)
        return lowered.compile(options)

    def run(self, identities: np.ndarray, values: Mapping[str, np.ndarray]) -> PyTree:
        """Of at most `slots` members, with `identities` [members, 3] and `values` [members]."""
        members = len(identities)
        padded = np.arange(self.slots) % members
        arguments = jax.tree.map(lambda x: x[padded], (identities.astype(np.uint32), dict(values)))
        found = distributed.fetch(self.compiled(*distributed.put(arguments, self._by_member)))
        return jax.tree.map(lambda x: x[:members], found)
