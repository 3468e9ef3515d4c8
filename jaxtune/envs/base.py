"""What every kind of environment tells the rest of jaxtune, whatever runs it."""

from collections.abc import Mapping, Sequence

import numpy as np

from jaxtune.core.types import JsonObject, PyTree
from jaxtune.envs.agents import AgentSpaces
from jaxtune.envs.opponents import Opponent, Players
from jaxtune.envs.spaces import Spaces


class Environment:
    """An environment as its learners see it.

    Attributes:
        teams: each team's name and size. It is empty for a single agent.
        agent_axis: the leading shape of observations, actions and rewards. It is () for a single
            agent, and (agents,) for many. Once those are given to P policies, it is (P, S).
        max_steps: its time limit, if it has one.
        params: the arrays that all its copies share, which compiled programs take as an argument.
        policy_agents: int [P, S], the agents that each policy plays, padded with EMPTY.
        opponents: the trained policies that play its other agents, if any do.
        agent_spaces: its agents' names and own spaces, which may differ from the common `spaces`.
        has_winner: whether the info of an episode's last step has ``won``.
        is_costly_to_score: whether a step of evaluation takes about as long as one of training.
        remembers_episodes: whether an episode depends on those that its copy played before, as
            when each reset takes the next day of data. One new copy then plays an evaluation.
    """

    spaces: Spaces
    teams: Mapping[str, int]
    agent_axis: tuple[int, ...]
    max_steps: int | None
    params: PyTree = None
    policy_agents: np.ndarray | None = None
    agent_spaces: AgentSpaces | None = None
    opponents: Players | None = None
    has_winner = False
    is_costly_to_score = False
    remembers_episodes = False

    def as_data(self) -> JsonObject:
        """What a checkpoint notes, so that a policy can be loaded without the environment."""
        return {
            **self.spaces.as_data(),
            "teams": dict(self.teams),
            "seats": None if self.policy_agents is None else self.policy_agents.tolist(),
            "roster": self.agent_spaces and self.agent_spaces.as_data(),
        }

    @property
    def used_actions(self) -> np.ndarray | None:
        """bool [P, S, n]: the entries of a flat action that each agent takes. None if all do."""
        if self.agent_spaces is None or self.agent_spaces.used_actions.all():
            return None
        return self.agent_spaces.used_actions[self.policy_agents]

    def has_like_teams(self, one: str, other: str) -> bool:
        """Whether, for all that their spaces show, a policy for one team could play the other."""
        return True

    @property
    def shares_workers(self) -> bool:
        """Whether its copies are stepped in the run's common worker processes."""
        return False

    def expected_length(self, longest: int, timeout: float) -> int | None:
        """The steps that a trained agent's episode may last, or None if nothing shows that.

        Any play to find out stops at episodes of `longest` steps, or a call of `timeout` seconds.
        """
        return self.max_steps

    def apply_masks(self) -> None:
        """From now on, its episodes hold the action mask that it offers."""
        raise NotImplementedError

    def with_global_state(self, timeout: float) -> "Environment":
        """A copy whose episodes hold the global state that it offers, or itself if it has none.

        Any play to find out stops at a call of `timeout` seconds.
        """
        return self

    def with_policies(
        self, playing: Sequence[str], policies: str, opponent: Opponent
    ) -> "Environment":
        """As the policies of the teams `playing` see it. The first of those teams is scored."""
        raise NotImplementedError

    def check_scripted_opponent(self) -> None:
        """Refuse ``eval.opponent: scripted``, unless it has a script that works."""
        raise NotImplementedError

    def last_info(self, longest: int, timeout: float) -> Mapping[str, object] | None:
        """One with the keys and the shapes of an episode's last, or None if nothing shows those.

        Any play to find out is as that of `expected_length`.
        """
        return None

    def with_rescaled_actions(self) -> "Environment":
        """Where agents' bounds differ, each action is then scaled to its own, and not clipped."""
        return self
