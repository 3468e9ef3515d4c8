"""``init_from``: the trained agent that all members start from.

A run keeps a copy of it, so that it resumes, and its best.yaml runs, when the source is gone.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import jax
import numpy as np

from jaxtune.config.references import is_in_memory, wherever_it_is
from jaxtune.config.schema import Experiment, InitFrom
from jaxtune.config.writing import as_data
from jaxtune.core.errors import ConfigError, under, warn
from jaxtune.core.hyperparameters import Hyperparameter, by_name, idle_in
from jaxtune.core.keys import is_key
from jaxtune.core.parsing import shown
from jaxtune.core.types import JsonObject, PyTree
from jaxtune.envs.agents import EMPTY, agents_of
from jaxtune.envs.base import Environment
from jaxtune.envs.spaces import Spaces
from jaxtune.learners.protocol import Learner
from jaxtune.setup.cohorts import Cohort
from jaxtune.setup.starting_values import decoded, leaves_set_by, started_afresh, starts_in
from jaxtune.space.env_hparams import PREFIX
from jaxtune.space.search_space import Config, SearchSpace
from jaxtune.store.agent_copies import AgentCopy
from jaxtune.store.agents import has_diverged, pick_agent, place_of
from jaxtune.store.checkpoints import Arrays, named
from jaxtune.store.folder import FIRST_AGENT, MANIFEST, located_run, stored_experiment
from jaxtune.store.manifest import Manifest
from jaxtune.store.run_data import RunData, has_tasks
from jaxtune.store.saved_member import SavedMember, read_member
from jaxtune.store.upgrades.first_agent import upgraded_notes

_AGENT = "state.agent"


@dataclass(frozen=True)
class PretrainedAgent:
    """An agent's `arrays`, by their names in a checkpoint.

    The `notes` have its `origin`, the `hparams` that its weights depend on, and its environment's
    spaces, `teams` and `seats`. `starts` are the starting values that it had, and `best_starts`
    those in its run's best.yaml. Where `starts` is None, nothing starts afresh.
    """

    learner: type[Learner]  # of the run that starts from it
    notes: JsonObject
    arrays: Arrays
    _afresh: list[tuple[Hyperparameter, list[object]]] = field(default_factory=list)  # by `check`

    @property
    def copy(self) -> AgentCopy:
        return AgentCopy(self.notes, self.arrays)

    def defaults(self, declared: Mapping[str, Hyperparameter], given: Config) -> Config:
        """Its network's, normalisers' and starting values, for an experiment `given` others."""
        own = {
            k: v for k, v in self.notes["hparams"].items() if k in declared and not is_in_memory(v)
        }
        if is_in_memory(self.notes["hparams"].get("optimizer")) and "optimizer" not in given:
            warn("the optimizer of init_from was a Python object. Pass it again, or name another.")
        starts = self.notes["starts"] or {}
        own |= {
            name: x for name, x in starts.items() if name in declared and declared[name].start_only
        }
        idle = idle_in(own | given, declared)
        return {name: value for name, value in own.items() if name not in idle}

    def check(self, space: SearchSpace, env: Environment) -> None:
        """Refuse an experiment in which its weights would not be the policy that they were.

        It also notes which parts of the agent this `space` starts afresh.
        """
        spaces, teams = Spaces.from_data(self.notes), self.notes["teams"]
        if not spaces.suits(env.spaces) or bool(teams) != bool(env.teams):
            raise ConfigError(
                f"that agent's environment {spaces.told(teams)}, but this one "
                f"{env.spaces.told(env.teams)}. Give both the same spaces.",
                ("init_from",),
            )
        for name, value in self.notes["hparams"].items():
            if name not in space.declared:
                continue
            is_fixed = name in self.learner.fixed_by_init_from or space.declared[name].start_only
            if is_fixed and space.reach(name) != [value]:
                problem = f"the agent of init_from was trained with {shown(value)}, and needs it."
                raise ConfigError(f"{problem} Remove this key.", ("hparams", name))
        starts = self.notes["starts"]
        afresh = {} if starts is None else started_afresh(space, starts)
        self._afresh[:] = [(space.declared[name], values) for name, values in afresh.items()]

    def for_cohort(self, cohort: Cohort) -> PyTree:
        """As the cohort's agent, with None where a member keeps its own.

        Those are random keys, what the learner resets, another optimiser's state, and what other
        starting values set.
        """
        workload, arrays = cohort.workload, self.arrays
        if (agents := workload.env.policy_agents) is not None:
            rows = self._policies_for(workload.env.teams, agents)
            arrays = {name: array[rows] for name, array in arrays.items()}
        shapes = cohort.shapes.member.agent
        leaves: dict[str, PyTree] = named({"state": {"agent": shapes}})
        own = tuple(name for name, leaf in leaves.items() if is_key(leaf) or not leaf.size)
        reset = _in_fields(self.learner.reset_by_init_from, leaves | arrays)
        optimisers = _in_fields(self.learner.optimiser_state, leaves | arrays)
        fits = all(
            _shape(arrays.get(x)) == _shape(leaves.get(x)) for x in optimisers if x not in own
        )
        own += (*reset, *([] if fits and self._has_same_optimiser(cohort) else optimisers))
        for name in leaves | arrays:
            has, needs = _shape(arrays.get(name)), _shape(leaves.get(name))
            if has != needs and name not in own:
                raise self._misfit(cohort, name.removeprefix(f"{_AGENT}."), has, needs)
        own += tuple([*leaves][nth] for nth in self._leaves_afresh(cohort))
        taken = [None if name in own else arrays[name] for name in leaves]
        return jax.tree.unflatten(jax.tree.structure(shapes), taken)

    def _has_same_optimiser(self, cohort: Cohort) -> bool:
        theirs, ours = self.notes["hparams"], as_data(cohort.structure)
        names = (x.name for x in self.learner.hyperparameters if x.of_optimiser)
        return all(wherever_it_is(theirs.get(x)) == wherever_it_is(ours[x]) for x in names)

    def _leaves_afresh(self, cohort: Cohort) -> Iterator[int]:
        for declared, values in self._afresh:
            name, leaves = declared.name, leaves_set_by(cohort.blueprint.steps, declared)
            # A best.yaml may have another value than its run's best agent, and must run.
            if leaves is None and values != [self.notes["best_starts"].get(name)]:
                raise ConfigError(
                    "has no effect, as it only draws new weights, and members start from those "
                    "of init_from. Remove it.",
                    ("hparams", name),
                )
            yield from leaves or ()

    def _misfit(self, cohort: Cohort, leaf: str, has: str, needs: str) -> ConfigError:
        theirs, ours = self.notes["hparams"], as_data(cohort.structure)
        differences = [
            f"  {name}: {shown(theirs[name])} there, {shown(ours[name])} here"
            for name in theirs
            if name in ours and theirs[name] != ours[name]
        ]
        lines = ["that agent does not fit this network:", *differences]
        lines.append(f"  {leaf}: {has} there, {needs} here")
        mend = "Use the same learner and network. Settings that you leave out are taken from there."
        return ConfigError("\n".join([*lines, mend]), ("init_from",))

    def _policies_for(self, teams: Mapping[str, int], policy_agents: np.ndarray) -> list[int]:
        """For each policy here, the stored one that played its agents."""
        theirs = agents_of(self.notes["teams"])
        policy_of = {agent: nth for nth, row in enumerate(self.notes["seats"]) for agent in row}
        played_by: dict[int, set[int | None]] = {}
        for team, agents in agents_of(teams).items():
            before = [policy_of.get(int(agent)) for agent in theirs.get(team, ())] or [None]
            for nth, agent in enumerate(agents.tolist()):
                # In a team of another size, no agent stands for any particular one.
                played_by[agent] = {before[nth]} if len(before) == len(agents) else {*before}
        rows = []
        for row in policy_agents.tolist():
            policy, *others = set().union(*(played_by[agent] for agent in row if agent != EMPTY))
            if policy is None or others:
                raise ConfigError(
                    f"no one policy there played all of the agents that share agent {row[0]}'s "
                    "here. Use that run's policies and train_teams.",
                    ("init_from",),
                )
            rows.append(policy)
        return rows


def _in_fields(fields: Iterable[str], names: Iterable[str]) -> list[str]:
    """Those `names` of an agent's arrays that are in these of its fields."""
    starts = tuple(f"{_AGENT}.{name}." for name in fields)
    return [name for name in names if f"{name}.".startswith(starts)]


def _shape(leaf: np.ndarray | None) -> str:
    return "nothing" if leaf is None else f"{leaf.dtype}{list(leaf.shape)}"


def with_pretrained_agent(
    experiment: Experiment,
    learner: type[Learner],
    start: Path,
    stored: Manifest | None,
    out: Path | None,
) -> tuple[Experiment, PretrainedAgent | None]:
    """The experiment with `init_from` in full, and that agent. Paths start at `start`.

    `stored` is the manifest of the run in `out`, which this one resumes.
    """
    if experiment.init_from is None:
        return experiment, None
    out, before = (out, stored["experiment"]["init_from"]) if stored and out else (None, None)
    path = located_run(experiment.init_from.run, start, before["run"] if before else None)
    origin = as_data(experiment.init_from) | {"run": path}
    if before and before["run"] == path:  # the best agent there may be another by now
        origin = before | {key: value for key, value in origin.items() if value is not None}
    copies = (_copy_in(folder, learner, is_resumed=bool(out)) for folder in (out, start) if folder)
    agent = next((copy for copy in copies if copy and copy.notes["origin"] == origin), None)
    with under("init_from"):
        if not agent and before == origin and not Path(path, MANIFEST).exists():
            problem = f"{out}/{FIRST_AGENT} is missing or damaged, and {path} is gone."
            raise ConfigError(f"{problem} Restore either, or start a new run.")
        agent = agent or _read(InitFrom(**origin), learner)
    return experiment.model_copy(update={"init_from": InitFrom(**agent.notes["origin"])}), agent


def _copy_in(folder: Path, learner: type[Learner], is_resumed: bool) -> PretrainedAgent | None:
    def starts_of_its_run() -> JsonObject:
        hparams = stored_experiment(folder)["hparams"] if (folder / MANIFEST).exists() else {}
        return starts_in(by_name(learner.hyperparameters), hparams)

    if (copy := AgentCopy.read(folder / FIRST_AGENT)) is None:
        return None
    notes, arrays = copy
    return PretrainedAgent(learner, upgraded_notes(notes, is_resumed, starts_of_its_run), arrays)


def _is_of_the_same_kind(saved: SavedMember, declared: Mapping[str, Hyperparameter]) -> bool:
    theirs = {name for name in saved.notes["structures"][saved.name] if not name.startswith(PREFIX)}
    return {name for name, x in declared.items() if x.of_optimiser} <= theirs <= declared.keys()


def _read(wanted: InitFrom, learner: type[Learner]) -> PretrainedAgent:
    run, declared = RunData(Path(wanted.run)), by_name(learner.hyperparameters)
    trial, seed, task, _ = agent = pick_agent(run, wanted.trial, wanted.seed, wanted.task)
    if has_diverged(run, agent):
        raise ConfigError(f"trial {trial}, seed {seed} diverged. Name another.")
    saved = read_member(*place_of(run, agent))
    origin = InitFrom(run=wanted.run, trial=trial, seed=seed)
    if has_tasks(run):
        origin = origin.model_copy(update={"task": task if wanted.task is None else wanted.task})
    structure, values = saved.settings(declared)
    del structure["n_envs"]
    if not _is_of_the_same_kind(saved, declared):  # whose default may be another
        structure.pop("optimizer", None)
    kept = [name for name in learner.kept_by_init_from if name in values]
    best_starts = starts_in(declared, run.best.hparams if run.best else {})
    notes = {
        "origin": as_data(origin),
        "hparams": structure | {name: declared[name].decode(values[name]) for name in kept},
        "starts": decoded(declared, values, best_starts),
        "best_starts": best_starts,
        **Spaces.from_data(saved.notes).as_data(),
        "teams": saved.notes["teams"],
        "seats": saved.notes["seats"],
    }
    arrays = {k: np.array(v[saved.row]) for k, v in saved.arrays.items() if k.startswith(_AGENT)}
    return PretrainedAgent(learner, notes, arrays)
