"""A trained policy as an ONNX model, from raw observations to the environment's actions."""

from collections.abc import Iterator
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import onnx
from jax.flatten_util import ravel_pytree

from jaxtune.core import VERSION
from jaxtune.core.types import PyTree
from jaxtune.envs.episodes import example_of
from jaxtune.envs.masks import filled
from jaxtune.envs.spaces import Box, MultiBinary, NestedSpace, Pixels, Space, Spaces
from jaxtune.interop.onnx_check import Ports, check_acts_alike
from jaxtune.interop.onnx_graph import BATCH, Graph, Tensor, onnx_type
from jaxtune.interop.onnx_rules import OPSET, RULES
from jaxtune.learners.protocol import Hparams, Learner, masked_by

_IR_VERSION = 8  # the oldest with OPSET, so that old runtimes read it


def _named_parts(space: NestedSpace, name: str = "observation") -> Iterator[tuple[str, Space]]:
    if not isinstance(space, dict | tuple):
        yield name, space
        return
    for key in space if isinstance(space, dict) else range(len(space)):
        yield from _named_parts(space[key], f"{name}.{key}")


def _nested(space: NestedSpace, parts: Iterator[jax.Array]) -> PyTree:
    if isinstance(space, dict):
        return {key: _nested(inner, parts) for key, inner in space.items()}
    return tuple(_nested(x, parts) for x in space) if isinstance(space, tuple) else next(parts)


def _raw_type(space: Space, declared: str | None) -> np.dtype:
    """As the environment declares it, or else as Gymnasium would."""
    if isinstance(space, Pixels):
        return np.dtype("u1")
    if declared and not (declared == "uint8" and len(space.shape) == 3):  # yet it gave no bytes
        return np.dtype(declared)
    if isinstance(space, Box):
        return np.dtype("f4")
    return np.dtype("i1" if isinstance(space, MultiBinary) else "i8")


class _GreedyPolicy:
    """The greedy policy on one observation, with a state that is a vector and starts at zero."""

    def __init__(self, learner: Learner, agent: PyTree, hp: Hparams, spaces: Spaces) -> None:
        self._learner, self._hp, self._spaces = learner, hp, spaces
        fresh, self._memory = jax.tree.flatten(learner.initial_memory(1))
        self._fresh, self._changing = dict(enumerate(fresh)), list[int]()

        def find_what_changes(before: list[jax.Array], obs: jax.Array) -> None:
            after = self._predict(agent, before, obs, None)[1]
            self._changing += [nth for nth in self._fresh if after[nth] is not before[nth]]

        jax.eval_shape(find_what_changes, fresh, example_of(spaces.observed, 1))
        self._start, self._unravel = ravel_pytree({n: self._fresh[n] for n in self._changing})
        parts = zip(_named_parts(spaces.observation), spaces.observation_dtypes, strict=True)
        self.inputs: Ports = {
            name: (part, _raw_type(part, declared)) for (name, part), declared in parts
        }
        action_type = spaces.action_dtype or ("f4" if isinstance(spaces.action, Box) else "i8")
        self.outputs: Ports = {"action": (spaces.action, np.dtype(action_type))}
        if spaces.masked and not spaces.mask_columns:
            self.inputs["action_masks"] = MultiBinary((spaces.mask_size,)), np.dtype(bool)
        if self._changing:
            state = Box(-np.inf, np.inf, self._start.shape)
            self.inputs["state"] = self.outputs["next_state"] = state, np.dtype("f4")

    def _predict(
        self, agent: PyTree, memory: list[jax.Array], obs: jax.Array, mask: PyTree
    ) -> PyTree:
        before = jax.tree.unflatten(self._memory, memory)
        agent = jax.tree.map(jnp.asarray, agent)
        action, after = self._learner.predict(agent, self._hp, before, obs, None, **masked_by(mask))
        return action, jax.tree.leaves(after)

    def __call__(self, agent: PyTree, *arrays: jax.Array) -> list[jax.Array]:
        spaces, given = self._spaces, dict(zip(self.inputs, arrays, strict=True))
        obs = spaces.observe(_nested(spaces.observation, iter(arrays)), jnp)[None]
        mask = given["action_masks"][None] if "action_masks" in given else None
        if spaces.masked and spaces.mask_columns:
            mask = filled(spaces, obs[:, spaces.mask_columns] != 0, jnp)
        memory, mask = dict(self._fresh), spaces.mask_for_learner(mask, jnp, (1,))
        if self._changing:
            memory |= self._unravel((given["state"] + self._start).astype(self._start.dtype))
        action, after = self._predict(agent, list(memory.values()), obs, mask)
        state = ravel_pytree([after[nth] for nth in self._changing])[0] - self._start
        return [spaces.act(action)[0], state][: len(self.outputs)]


def as_onnx(learner: Learner, agent: PyTree, hp: Hparams, spaces: Spaces) -> bytes:
    """docs/coming-from.md lists the model's inputs and outputs. It is run before it is returned."""
    policy, (batch,) = _GreedyPolicy(learner, agent, hp, spaces), jax.export.symbolic_shape(BATCH)
    graph = Graph(RULES, batch, next(iter(policy.inputs)))
    inputs = []
    for name, (space, dtype) in policy.inputs.items():
        inner = jax.dtypes.canonicalize_dtype(dtype)
        cast = name if inner == dtype else graph.add("Cast", name, to=onnx_type(inner))
        inputs.append(Tensor(cast, (batch, *space.shape), inner))
    # Batched by vmap, so that the user's code sees a batch of one, whose length it may ask.
    results = graph.call(jax.vmap(partial(policy, agent)), *inputs)
    for (name, (_, dtype)), result in zip(policy.outputs.items(), results, strict=True):
        graph.add("Cast", result, to=onnx_type(dtype))
        graph.nodes[-1].output[0] = name

    def declared(ports: Ports) -> list[onnx.ValueInfoProto]:
        declare = onnx.helper.make_tensor_value_info
        return [declare(n, onnx_type(kind), [BATCH, *x.shape]) for n, (x, kind) in ports.items()]

    ports = declared(policy.inputs), declared(policy.outputs)
    model = onnx.helper.make_model(
        onnx.helper.make_graph(graph.nodes, "policy", *ports, graph.constants),
        opset_imports=[onnx.helper.make_opsetid("", OPSET)],
        ir_version=_IR_VERSION,
        producer_name="jaxtune",
        producer_version=VERSION,
    )
    for_any_agent = jax.vmap(policy, in_axes=(None, *[0] * len(inputs)))
    check_acts_alike(model, for_any_agent, agent, policy.inputs)
    return model.SerializeToString()
