"""One copy of a PettingZoo environment, which writes a row for each agent of the policies."""

import importlib
import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxtune.core.errors import SEE_THE_RECIPE, ConfigError
from jaxtune.envs.agents import EMPTY, AgentSpaces
from jaxtune.envs.host.global_state import GlobalStateWriter
from jaxtune.envs.host.gymnasium_copy import checked_reset, checked_step, write_observation
from jaxtune.envs.host.mask_reader import MaskReader
from jaxtune.envs.host.rows import KeepInfo, StepBatch, random_actions_for, row_size
from jaxtune.envs.host.unwrapping import innermost
from jaxtune.envs.masks import random_action
from jaxtune.envs.outputs import as_flag, as_number, check_by_agent
from jaxtune.envs.packing import Words
from jaxtune.envs.spaces import Box, Discrete, Spaces

_STEP_GIVES = ("observations", "rewards", "terminations", "truncations", "infos")


def is_pettingzoo(env: object) -> bool:
    """Whether it follows PettingZoo's interface, with or without inheriting it."""
    library = sys.modules.get("pettingzoo")
    if library and isinstance(env, library.ParallelEnv | library.AECEnv):
        return True
    return hasattr(env, "possible_agents") and callable(getattr(env, "action_space", None))


def as_parallel(env: Any) -> Any:
    """An environment whose agents all act at once."""
    if not callable(getattr(env, "agent_iter", None)):
        return env
    if not getattr(env, "metadata", {}).get("is_parallelizable"):
        raise ConfigError(
            f"the agents of {type(innermost(env)).__name__} take turns, and each sees the move "
            "before its own, so PettingZoo cannot make them act at once. If the state changes only "
            'after all have acted, set metadata["is_parallelizable"] = True.'
        )
    return importlib.import_module("pettingzoo.utils").aec_to_parallel(env)


def spaces_of(
    env: Any, teams: Mapping[str, Sequence[object]] | None
) -> tuple[Spaces, AgentSpaces | None]:
    """What learners see of a Python environment, and its agents if it has many."""
    if hasattr(env, "action_spec") and not hasattr(env, "action_space"):  # as in dm_env
        problem = f"{type(env).__name__} has specs, and no spaces. Wrap it as a gymnasium.Env."
        raise ConfigError(f"{problem} {SEE_THE_RECIPE}")
    if not is_pettingzoo(env):
        return Spaces.of_env(env), None
    agent_spaces = AgentSpaces.of_env(env, teams)
    return agent_spaces.common, agent_spaces


class PolicyMap(NamedTuple):
    """Which policy plays which agent, by their numbers. Those with no policy act at random."""

    agent_spaces: AgentSpaces
    agent_of_row: np.ndarray  # the learners' agents, then any that trained opponents play
    scored: np.ndarray  # the agents whose mean reward is the return


class PettingZooCopy:
    """`rows` are [agents, row size]. If it `resets`, a new episode starts as soon as one ends."""

    def __init__(
        self,
        env: Any,
        policy_map: PolicyMap,
        rows: np.ndarray,
        resets: bool,
        keep_info: KeepInfo | None,
    ) -> None:
        self.env, self._resets, self._keep_info = env, resets, keep_info
        self._step, names = StepBatch.of(rows), policy_map.agent_spaces.names
        self._spaces = dict(zip(names, policy_map.agent_spaces.spaces, strict=True))
        self._words = {name: Words(spaces) for name, spaces in self._spaces.items()}
        self._common = Words(policy_map.agent_spaces.common)
        self._global_state = GlobalStateWriter(env, self._common, has_agents=True)
        self._row_of = {
            names[a]: nth for nth, a in enumerate(policy_map.agent_of_row) if a != EMPTY
        }
        self._scored = [names[agent] for agent in policy_map.scored]
        self._masks: dict[object, np.ndarray | None] = {}
        self.mask_reader = MaskReader(env, names)
        self._reads_masks = policy_map.agent_spaces.own[0].masked

    def reset(self, seed: int | None) -> None:
        if seed is not None:  # apart from the stream that the environment may make of it
            self._rng = np.random.default_rng([seed, 1])
        obs, infos = checked_reset(self.env, seed)
        check_by_agent(obs, "observations", "reset")
        _mend_magent(innermost(self.env))
        self._last_infos: dict[object, object] = {}  # of the scored agents
        if not getattr(self.env, "agents", None):
            raise ConfigError("no agent is in `agents` after reset. List those that act first.")
        self._show(self._step.first_obs, obs, infos or {}, self.env.agents, is_first=True)

    def step(self, chosen: np.ndarray, cut: bool) -> None:
        """With `cut`, this step is the episode's last, whatever the environment says."""
        actions, step = {}, self._step
        for name in self.env.agents:
            spaces, row = self._spaces[name], self._row_of.get(name)
            if row is None:
                action = random_action(spaces, self._rng, self._masks.get(name))
            else:
                action = spaces.act_in_python(chosen[row])
            actions[name] = action[()]
        obs, rewards, terminations, truncations, infos = self._stepped(actions)
        staying = {*self.env.agents}
        for name in staying:
            if terminations.get(name) or truncations.get(name):
                raise ConfigError(f"{name} is done, but is still in `agents`. Remove it in step.")
        # One that leaves without terminating is cut short, and is valued by its last observation.
        survivors = [x for x in actions if x in staying or (x in obs and not terminations.get(x))]
        self._show(step.final_obs, obs, infos, {*survivors, *staying}, cut)
        step.reward[:] = step.survived[:] = 0
        for name in actions.keys() & self._row_of.keys():
            step.reward[self._row_of[name]] = rewards.get(name, 0)
        step.survived[[self._row_of[x] for x in survivors if x in self._row_of]] = 1
        step.score[0] = sum(rewards.get(x, 0) for x in self._scored) / len(self._scored)
        step.truncated[0] = not staying
        if self._keep_info:
            self._last_infos |= {x: infos[x] for x in self._scored if x in actions and x in infos}
        if cut or not staying:
            if self._keep_info:
                self._keep_info([*filter(None, self._last_infos.values())] or [infos])
            if self._resets:
                self.reset(None)

    def _stepped(self, actions: Mapping[Any, object]) -> tuple[Mapping[Any, Any], ...]:
        """A step's five dicts, with plain rewards and flags."""
        obs, rewards, terminations, truncations, infos = checked_step(self.env, actions)
        tables = obs, rewards, terminations, truncations, {} if infos is None else infos
        for table, name in zip(tables, _STEP_GIVES, strict=True):
            check_by_agent(table, name, "step")
        if rewards and self._spaces.keys().isdisjoint(rewards):  # all would count as 0
            check_by_agent(rewards, "rewards", "step", actions)
        agents = self._spaces
        return (
            obs,
            {a: as_number(x, f"reward of {a}") for a, x in rewards.items() if a in agents},
            {a: as_flag(x, "terminated") for a, x in terminations.items()},
            {a: as_flag(x, "truncated") for a, x in truncations.items()},
            tables[-1],
        )

    def _show(
        self,
        rows: np.ndarray,
        obs: Mapping[Any, Any],
        infos: Any,
        seen: Any,
        cut: bool = False,
        is_first: bool = False,
    ) -> None:
        """Write the observations of the agents that are `seen`, and who acts next."""
        acting = {*self.env.agents}
        if unknown := acting - self._spaces.keys():
            raise ConfigError(f"{unknown.pop()} acts, but is not in possible_agents. Add it.")
        if blind := acting - obs.keys():
            raise ConfigError(f"{blind.pop()} is in `agents`, but has no observation. Give it one.")
        rows[:] = self._step.acts[:] = 0
        if seen:  # or else all have terminated, and nothing is valued
            self._global_state.write(rows[0])
        for name in seen:
            spaces, row, mask = self._spaces[name], self._row_of.get(name), None
            try:
                if row is not None:
                    write_observation(self._words[name], rows[row], obs[name])
                    self._step.acts[row] = name in acting
            except ConfigError as error:
                raise ConfigError(f"for {name}, {error.problem}") from None
            if self._reads_masks:
                has_ended = cut or name not in acting
                mask = self._masks[name] = self.mask_reader.read(
                    spaces, obs[name], infos, name, is_first=is_first, has_ended=has_ended
                )
            if row is not None and self._common.spaces.masked:
                self._common.write_mask(rows[row], spaces.mask_for_learner(mask, np, ()))


def _mend_magent(env: Any) -> None:
    """MAgent2 0.3.4 counts its teams before it places them, so blue would take red's actions."""
    if any(kind.__name__ == "magent_parallel_env" for kind in type(env).__mro__):
        env.team_sizes = [env.env.get_num(handle) for handle in env.handles]


class AsOneAgent:
    """A PettingZoo environment as the checks play a Gymnasium one.

    It observes what all its learners would. Its action is a seed for everyone's.

    Attributes:
        last_infos: its agents' at the end of the latest episode.
    """

    action_space = Discrete(2**31 - 1)

    def __init__(self, env: Any, agent_spaces: AgentSpaces) -> None:
        agents = np.arange(len(agent_spaces.names))
        self.env, self._agent_spaces = env, agent_spaces
        self._rows = np.zeros((len(agents), row_size(agent_spaces.common)), np.float32)
        everyone = PolicyMap(agent_spaces, agents, agents)
        self.last_infos: list[object] = []
        self._copy = PettingZooCopy(env, everyone, self._rows, False, self.last_infos.extend)
        self.observation_space = self.space_for(agent_spaces)
        self.mask_reader = self._copy.mask_reader

    @staticmethod
    def space_for(agent_spaces: AgentSpaces) -> Box:
        shape = len(agent_spaces.names), Words(agent_spaces.common).n_floats + 1
        return Box(-np.inf, np.inf, shape)

    def _seen(self, words: np.ndarray) -> np.ndarray:
        """The floats, and the mean of the other bytes."""
        self._latest, floats = words, self.observation_space.shape[1] - 1
        rest = np.ascontiguousarray(words[:, floats:]).view(np.uint8)
        return np.column_stack([words[:, :floats], rest.sum(axis=1) / max(rest.shape[1], 1)])

    def reset(self, seed: int | None = None) -> tuple[np.ndarray, dict[str, object]]:
        self._copy.reset(seed)
        self.last_infos.clear()
        return self._seen(StepBatch.of(self._rows).first_obs), {}

    def step(self, seed: int) -> tuple[Any, ...]:
        step, rng = StepBatch.of(self._rows), np.random.default_rng(seed)
        self._copy.step(random_actions_for(self._agent_spaces.common, self._latest, rng), False)
        has_ended = bool(step.truncated[0])
        is_cut = has_ended and bool(step.survived.any())
        return self._seen(step.final_obs), step.score[0], has_ended and not is_cut, is_cut, {}

    def close(self) -> None:
        self.env.close()
