"""A trained member's policy, from a checkpoint."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxtune.config.references import anchored, file_of, references_in, resolve, wherever_it_is
from jaxtune.config.source import Source
from jaxtune.core.arrays import select
from jaxtune.core.errors import ConfigError, under, warn
from jaxtune.core.hyperparameters import by_name
from jaxtune.core.keys import is_key
from jaxtune.core.types import PyTree
from jaxtune.engine.shapes import stacked
from jaxtune.envs.agents import EMPTY, AgentSpaces, agents_of
from jaxtune.envs.episodes import example_of
from jaxtune.envs.masks import as_mask, has_legal_action
from jaxtune.envs.spaces import Spaces, describe
from jaxtune.learners.protocol import Hparams, Learner, masked_by, takes_masks
from jaxtune.learners.registry import as_given, learner_of
from jaxtune.store.checkpoints import shaped_like
from jaxtune.store.folder import CONFIG
from jaxtune.store.saved_member import SavedMember


class Trained(NamedTuple):
    """A member as a checkpoint holds it. With many agents, `agent` has a row for each policy."""

    learner: Learner
    agent: PyTree
    hp: Hparams
    spaces: Spaces
    teams: Mapping[str, int]
    policy_agents: np.ndarray | None  # int [policies, agents of each]
    agent_spaces: AgentSpaces | None = None  # where the agents have names
    code: Sequence[object] = ()  # its learner's class, and any network of the user's

    def policy(self, agent: int | str | None) -> "Policy":
        return Policy(self.of_agent(agent))

    def of_agent(self, agent: int | str | None) -> "Trained":
        """With only the policy that this agent plays by."""
        if self.policy_agents is None:
            if agent is not None:
                raise ConfigError("this run's environment has one agent. Drop `agent`.")
            return self
        trained = self.policy_agents[self.policy_agents != EMPTY]
        agent = int(trained[0]) if agent is None else agent
        agent = self.agent_spaces.number_of(agent) if self.agent_spaces else agent
        if agent not in trained:
            numbers = (
                f"{a[0]} to {a[-1]}" for a in agents_of(self.teams).values() if a[0] in trained
            )
            raise ConfigError(f"agent {agent} has no policy. Choose from {', '.join(numbers)}.")
        nth = int((self.policy_agents == agent).any(axis=1).argmax())
        spaces = self.agent_spaces.spaces[int(agent)] if self.agent_spaces else self.spaces
        return self._replace(agent=jax.tree.map(lambda x: x[nth], self.agent), spaces=spaces)


class Policy:
    """A member's weights with its observation normaliser.

    Attributes:
        observation_space, action_space: those that it was trained on.
    """

    def __init__(self, trained: Trained) -> None:
        self._spaces = spaces = trained.spaces
        self.observation_space, self.action_space = spaces.observation, spaces.action
        self._learner, self._hp = trained.learner, trained.hp
        self._is_one_of_many = bool(trained.teams)
        self._agent = jax.device_put(trained.agent)
        # Each has noise of its own, which `np.random.seed` makes repeatable.
        self._rng = np.random.default_rng(np.random.randint(2**31, size=4))
        self._act, self._has_warned = jax.jit(self._traced_act), False

    def predict(
        self,
        observation: PyTree,
        state: PyTree = None,
        episode_start: ArrayLike | None = None,
        deterministic: bool = False,
        action_masks: ArrayLike | None = None,
    ) -> tuple[np.ndarray, PyTree]:
        """Act on one raw observation or on a batch, as Stable-Baselines3's models do.

        Args:
            state: what the last call returned, if the policy is recurrent or stacks frames.
            episode_start: where that state is to be reset: one flag for each observation.
            action_masks: true for each legal action, as sb3-contrib's MaskablePPO takes it. A
                policy that was trained on the mask in its observations finds it there.

        Returns:
            The action or actions, and the next state, which is None if the policy has none.
        """
        leading, batch = self._observed(observation, np)
        flags = np.asarray(False if episode_start is None else episode_start, bool)
        starts = np.broadcast_to(flags, len(batch))
        seed = None if deterministic else self._rng.integers(2**32, size=2, dtype=np.uint32)
        mask = self._mask(batch, action_masks, np)
        action, state = self._act(self._agent, batch, state, starts, seed, mask)
        actions = np.array(action, self._spaces.action_dtype)
        # One Discrete action is a NumPy integer, which an environment can look up in a dict.
        return actions if leading else actions[0], jax.device_get(state)

    def apply(
        self,
        obs: PyTree,
        state: PyTree = None,
        key: jax.Array | None = None,
        *,
        episode_start: ArrayLike | None = None,
        action_masks: ArrayLike | None = None,
    ) -> tuple[jax.Array, PyTree]:
        """`predict` as a pure function, for `jit`, `vmap` and `scan`. It is greedy without a `key`.

        Compiled code cannot refuse a mask that allows no action, so that gives any action.
        """
        leading, batch = self._observed(obs, jnp)
        fresh = jax.eval_shape(lambda: self._learner.initial_memory(len(batch)))
        if state is not None and len({*map(jax.tree.structure, (state, fresh))}) > 1:
            problem = "state must be None, or what apply or initial_state has given."
            raise ConfigError(f"{problem} Pass a random key as key=.")
        starts = jnp.broadcast_to(
            jnp.bool_(False if episode_start is None else episode_start), len(batch)
        )
        mask = self._mask(batch, action_masks, jnp)
        action, state = self._traced_act(self._agent, batch, state, starts, key, mask)
        return action if leading else action[0], state

    def initial_state(self, batch: int = 1) -> PyTree:
        """The `state` at the start of so many episodes, for a loop to carry. It may be None."""
        example = example_of(self._spaces.observed, batch), None, np.False_, None, None
        has_one = jax.eval_shape(self._traced_act, self._agent, *example)[1] is not None
        return self._learner.initial_memory(batch) if has_one else None

    def _observed(self, observation: PyTree, xp: ModuleType) -> tuple[tuple[int, ...], Any]:
        """The leading axis of raw observations, if any, and them as the learner's batch."""
        try:
            leading = self._spaces.batch_of(observation)
            obs = self._spaces.observe(observation, xp, leading)
        except (TypeError, ValueError) as error:
            raise self._not_an_observation(observation, error) from None
        return leading, obs if leading else obs[None]

    def _not_an_observation(self, given: object, error: Exception) -> ConfigError:
        space, found = self.observation_space, f"got a {type(given).__name__}"
        has_the_form = isinstance(given, Mapping) == isinstance(space, dict)
        if isinstance(error, ConfigError) and has_the_form:
            found = error.problem.partition(", but")[0]
        problem = f"expected an observation of {describe(space)}, or a batch of them, but {found}."
        if self._is_one_of_many:
            problem += " A policy acts for one agent; result.policy(agent=...) gives the others'."
        return ConfigError(problem)

    def _mask(self, batch: Any, given: ArrayLike | None, xp: ModuleType) -> Any:
        return self._spaces.mask_for_learner(self._own_mask(batch, given, xp), xp, (len(batch),))

    def _own_mask(self, batch: Any, given: ArrayLike | None, xp: ModuleType) -> Any:
        spaces = self._spaces
        if given is None and spaces.masked and spaces.mask_columns:
            given = batch[:, spaces.mask_columns]
        if given is None:
            if spaces.masked and not self._has_warned:
                self._has_warned = True
                warn("this policy was trained with action masks. Pass them as action_masks.")
            return None
        with under("action_masks"):
            if not spaces.options or not takes_masks(self._learner):
                raise ConfigError("this policy's actions or its learner take no mask. Remove it.")
            # One environment's may have a row for each choice.
            mask = as_mask(spaces, given, xp, (len(batch),) * (len(batch) > 1))
            if xp is np and not has_legal_action(spaces, mask).all():
                raise ConfigError("a mask allows no action. Allow at least one.")
        return mask.reshape(len(batch), -1)

    def _traced_act(
        self,
        agent: PyTree,
        obs: jax.Array,
        state: PyTree,
        starts: jax.Array,
        key: jax.Array | None,
        mask: jax.Array | None,
    ) -> tuple[jax.Array, PyTree]:
        fresh = self._learner.initial_memory(len(obs))
        before = fresh if state is None else select(starts, fresh, state)
        if key is not None and not is_key(key):
            key = jax.random.wrap_key_data(key, impl="threefry2x32")
        action, after = self._learner.predict(agent, self._hp, before, obs, key, **masked_by(mask))
        is_stateless = all(jax.tree.leaves(jax.tree.map(lambda a, b: a is b, before, after)))
        return self._spaces.act(action), None if is_stateless else after


def _as_in_training(value: float) -> float | jax.Array:
    return jnp.float32(value) if isinstance(value, float) and math.isfinite(value) else value


def _without(agent: PyTree, fields: Sequence[str]) -> PyTree:
    """With None for each array in those of its fields."""

    def kept(path: jax.tree_util.KeyPath, leaf: PyTree) -> PyTree:
        return None if jax.tree_util.keystr(path[:1], simple=True) in fields else leaf

    return jax.tree.map_with_path(kept, agent)


def load_trained(folder: Path, saved: SavedMember, objects: Mapping[str, object]) -> Trained:
    """A member of the run in `folder`, which was given these `objects` in memory, by reference."""
    notes, name, arrays, row = saved

    def made(value: Any) -> Any:
        if file_of(value):  # config.yaml says where the file is now, unless the run is gone
            written = references_in(Source(folder / CONFIG).data if folder.exists() else None)
            moved = [now for now in written if wherever_it_is(now) == wherever_it_is(value)]
            return resolve(anchored(value if value in moved or not moved else moved[0], folder))
        return objects[value] if isinstance(value, str) and value in objects else resolve(value)

    spaces = Spaces.from_data(notes)
    agents = np.array(notes["seats"]) if notes["seats"] else None
    kind = learner_of(made(notes["algo"]))
    declared = by_name(kind.hyperparameters)
    structure, values = saved.settings(declared)
    structure = {key: made(x) for key, x in structure.items() if not declared[key].of_optimiser}
    learner = kind(spaces.observed, spaces.chosen, **structure | notes["sizes"][name])
    defaults = {key: d.encode(d.default) for key, d in declared.items() if d.kind != "structure"}
    hp = {key: _as_in_training(value) for key, value in (defaults | values).items()}
    width = notes["sizes"][name]["n_envs"]
    alive = [] if agents is None else [jax.ShapeDtypeStruct((width,), bool)]
    like = jax.eval_shape(
        lambda *seen: learner.init(jax.random.key(0), hp, *seen),
        example_of(spaces.observed, width),
        *alive,
    )
    like = _without(like, kind.optimiser_state)
    if agents is not None:
        like = stacked(like, len(agents))
    agent = shaped_like({"state": {"agent": like}}, arrays, row)["state"]["agent"]
    agent_spaces = notes["roster"] and AgentSpaces.from_data(notes["roster"], notes["teams"])
    code = [as_given(kind), *filter(callable, structure.values())]
    return Trained(learner, agent, hp, spaces, notes["teams"], agents, agent_spaces or None, code)
