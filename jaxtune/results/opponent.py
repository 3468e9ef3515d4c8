"""``eval.opponent: DIR``: an earlier run's best agent, as it plays the other teams."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import jax
import numpy as np

from jaxtune.config.schema import Eval
from jaxtune.core.errors import ConfigError, suggest, under
from jaxtune.core.types import Array, PyTree
from jaxtune.envs.agents import agents_of
from jaxtune.envs.opponents import BUILT_IN, HasTeams, Players
from jaxtune.learners.protocol import masked_by, takes_masks
from jaxtune.results.policy import Trained, load_trained
from jaxtune.store.agent_copies import AgentCopy
from jaxtune.store.agents import pick_agent, place_of
from jaxtune.store.checkpoints import named
from jaxtune.store.folder import MANIFEST, OPPONENT
from jaxtune.store.run_data import RunData, has_tasks
from jaxtune.store.saved_member import SavedMember, read_member


@dataclass(frozen=True)
class SavedOpponent:
    """It is `deterministic` or not, as the agents that are scored against it are."""

    copy: AgentCopy
    trained: Trained
    deterministic: bool

    def players(self, env: HasTeams, playing: Sequence[str]) -> Players | None:
        if not (others := [team for team in env.teams if team not in playing]):
            return None
        self._check_spaces(env)
        agents = np.concatenate([agents_of(env.teams)[team] for team in others])
        policies = np.concatenate([self._policies_for(team, env) for team in others])
        return _Players(self.trained, agents, policies, self.deterministic)

    def _check_spaces(self, env: HasTeams) -> None:
        spaces, teams = self.trained.spaces, self.trained.teams
        if not teams or not spaces.suits(env.spaces):
            raise ConfigError(
                f"that run's environment {spaces.told(teams)}, but this one "
                f"{env.spaces.told(env.teams)}. Name a run on the same environment."
            )
        if spaces.masked and not env.spaces.masked:
            problem = "that run's agent obeys action masks, and here it would be given none."
            raise ConfigError(f"{problem} Use the same mask_actions.")
        if env.spaces.masked and not takes_masks(self.trained.learner):
            problem = "that run's learner takes no action mask, so it would break the rules here."
            raise ConfigError(f"{problem} Name another run, or set mask_actions: false.")

    def source_of(self, team: str) -> str:
        """The team of that run whose policies play this one: the same, or else its first."""
        seats, teams = self.trained.policy_agents, agents_of(self.trained.teams)
        assert seats is not None
        trained = [name for name, agents in teams.items() if agents[0] in seats]
        return team if team in trained else trained[0]

    def _policies_for(self, team: str, env: HasTeams) -> np.ndarray:
        """For each agent of that team, its policy."""
        seats, sizes, source = self.trained.policy_agents, self.trained.teams, self.source_of(team)
        assert seats is not None
        ours, theirs = agents_of(env.teams)[team], agents_of(sizes)[source]
        is_alike = sizes.get(team) == sizes[source] and source in env.teams
        if source != team and not (is_alike and env.has_like_teams(source, team)):
            raise ConfigError(
                f"that run has no policy for {team}, and its {source} is another kind of team. "
                f"Name a run that has {team} among its train_teams."
            )
        policies = np.array([(seats == agent).any(axis=1).argmax() for agent in theirs])
        if len(ours) != len(theirs) and len(set(policies)) > 1:
            raise ConfigError(
                f"that run has a policy for each of {len(theirs)} agents, and {team} has "
                f"{len(ours)} here. Name a run with policies: team."
            )
        return np.resize(policies, len(ours))


class _Players:
    """Each of Q policies acts for all of its agents at once."""

    def __init__(
        self, trained: Trained, agents: np.ndarray, policies: np.ndarray, deterministic: bool
    ) -> None:
        self.agents, self.rescaled = agents, trained.spaces.rescaled
        self._trained, self._deterministic = trained, deterministic
        used = np.unique(policies)
        self._weights = jax.tree.map(lambda x: x[used], trained.agent)
        # [Q, the most agents of one], into `agents`. A policy with fewer repeats its own.
        places = [np.flatnonzero(policies == policy) for policy in used]
        self._places = np.stack([np.resize(x, max(map(len, places))) for x in places])
        self._back = np.unique(self._places, return_index=True)[1]

    def initial_memory(self) -> PyTree:
        count, width = self._places.shape
        return jax.vmap(lambda: self._trained.learner.initial_memory(width), axis_size=count)()

    def act(
        self, key: Array, memory: PyTree, obs: Array, mask: "Array | None"
    ) -> tuple[Array, PyTree]:
        def predict(agent: PyTree, memory: PyTree, key: PyTree, seen: PyTree) -> PyTree:
            (obs, mask), (learner, _, hp, *_) = seen, self._trained
            return learner.predict(agent, hp, memory, obs, key, **masked_by(mask))

        keys = None if self._deterministic else jax.random.split(key, len(self._places))
        seen = jax.tree.map(lambda x: x[self._places], (obs, mask))
        action, memory = jax.vmap(predict)(self._weights, memory, keys, seen)
        return jax.lax.collapse(action, 0, 2)[self._back], memory


def saved_opponent(
    settings: Eval, copies_in: Sequence[Path], objects: Mapping[str, object]
) -> SavedOpponent | None:
    """The one that an absolute `eval.opponent` names, from the first folder with a copy of it.

    `objects` are those in memory, among which its learner or its network may be.
    """
    if (origin := settings.opponent) is None or origin in BUILT_IN:
        return None
    copies = (AgentCopy.read(folder / OPPONENT) for folder in copies_in)
    copy = next((x for x in copies if x and x.notes["origin"] == origin), None)
    with under("eval", "opponent"):
        if copy:
            saved = SavedMember(copy.notes, copy.notes["section"], copy.arrays, 0)
        else:
            saved = _best_agent_of(Path(origin))
        trained = load_trained(Path(origin), saved, objects)
    return SavedOpponent(copy or _copy_of(origin, saved, trained), trained, settings.deterministic)


def _best_agent_of(path: Path) -> SavedMember:
    if not (path / MANIFEST).exists():
        problem = f"{path} is no run folder, and no copy of its agent is at hand."
        raise ConfigError(f"{problem} {suggest(path.name, [*BUILT_IN, 'a run folder'])}")
    if has_tasks(run := RunData(path)):
        raise ConfigError("that run has an agent for each of its tasks. Name a run with one env.")
    return read_member(*place_of(run, pick_agent(run, None, None)))


def _copy_of(origin: str, saved: SavedMember, trained: Trained) -> AgentCopy:
    """As a checkpoint with that one member, and only what its policies need."""
    notes = {name: x for name, x in saved.notes.items() if name not in ("ledger", "envs")}
    arrays = {name: x[saved.row] for name, x in saved.arrays.items() if name.startswith("values.")}
    arrays |= named({"state": {"agent": trained.agent}})
    rows = {name: np.asarray(array)[None] for name, array in arrays.items()}
    return AgentCopy(notes | {"origin": origin, "section": saved.name}, rows)
