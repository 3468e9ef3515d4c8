"""All that the host knows of a job: its draws and sizes, its members, and what has happened."""

import copy
from collections.abc import Mapping, Sequence

import numpy as np

from jaxtune.config.writing import as_data
from jaxtune.core.arrays import ceil_div
from jaxtune.core.errors import ConfigError
from jaxtune.core.types import JsonObject, Row
from jaxtune.run.snapshots import CopyAgents, Snapshots
from jaxtune.run.timers import Timers
from jaxtune.search.checked_scheduler import Copy
from jaxtune.selection import lineage
from jaxtune.selection.candidates import Ranking, Who
from jaxtune.selection.estimates import Collapses
from jaxtune.selection.members import Members
from jaxtune.selection.metrics import OWN_COLUMNS, Metrics
from jaxtune.selection.objective import Episodes
from jaxtune.selection.retrainings import over_tasks
from jaxtune.setup.job import Job, Sizes
from jaxtune.space.forms import value_at
from jaxtune.space.search_space import Config
from jaxtune.store.checkpoints import Sections

# What a checkpoint holds as JSON, under these names.
_NOTES = (
    "copies revived failures retrained retrained_for scheduler_states timeline collapses play_offs "
    "twin_rows earlier_validation_steps"
)
_MOST_TIMES = 500
# In place of a trial's number in a random stream. Populations count down from it.
_COMMON_EPISODES = 2**32 - 3
_BETWEEN_TASKS = 0x9E3779B9  # far from the seeds that people choose


class RunState:
    """Others read it, and change it through its methods.

    Attributes:
        goals: the step at which each member must wait for the scheduler, or else the end.
        copies: the rows of lineage.csv.
        revived: each clone that replaced a dropped member, and so skipped to its donor's step.
        failures: each failure of an environment, with its member, step and reason.
        timeline: at evaluations, the steps of all members and the seconds that had passed.
        retrained: the rows of validation.csv, once they are all in.
        retrained_for: a digest of the tuning and the settings that those rows and the
            play-off followed.
        earlier_validation_steps: those of retrainings that have been forgotten since.
        earlier_winner: that of those retrainings, if nothing has trained since. It is not saved.
        collapses: the fields of the Collapses that validation found in tuning.
        play_offs: for each task, how the agent that ships was chosen, if it has been.
        snapshots: the best policies that members have had.
        twin_rows: how many of the first rows of `metrics` are from a twin that has been given up.
        cut_short: the stage in which `stop.time` has ended this session, if it has.
    """

    def __init__(self, job: Job, metrics: Sequence[str] = ()) -> None:
        """`metrics` names what evaluations give besides episodes."""
        self.job, self.draws, self.sizes, self.timers = job, job.draws, job.sizes, Timers()
        survivors_first, record = job.scheduler.survivors_first, job.objective.record
        self.members = Members(job.sizes.trials, job.seeds, survivors_first, job.tasks, record)
        self.metrics, self.metric_names = Metrics(), list(metrics)
        self.copies: list[Row] = []
        self.revived: list[Row] = []
        self.failures: list[Row] = []
        self.retrained: list[Row] = []
        self.retrained_for, self.earlier_validation_steps = "", 0
        self.earlier_winner: Who | None = None
        self.collapses = Collapses()._asdict()
        self.play_offs: list[JsonObject | None] = [None] * len(job.tasks)
        self.snapshots, self.twin_rows = Snapshots(), 0
        self.cut_short: str | None = None
        self.scheduler_states: dict[str, JsonObject] = {}
        self.timeline: list[tuple[int, float]] = []
        self._varied, self._has_schedules = job.space.varied, bool(job.space.schedules)
        self._cloned_configs: dict[int, Config] = {}
        self._hparams_of: dict[int, int] = {}
        self._set_goals()

    def _set_goals(self) -> None:
        self.goals = self.job.on_tasks(
            self.job.scheduler.goals(self.members.rung), self.members.task
        )

    def saved(self) -> tuple[Sections, JsonObject]:
        """A copy for a checkpoint, as arrays and as JSON."""
        metrics = self.metrics.columns()
        numbered = {str(nth): column for nth, column in enumerate(metrics.values())}
        notes = {name: copy.copy(getattr(self, name)) for name in _NOTES.split()}
        notes |= {"seconds": dict(self.timers.seconds), "elapsed": self.timers.elapsed}
        notes |= {"metrics": list(metrics), "varied": self._varied}
        notes["hparams"] = list(self.metrics.hparams)
        sections = {"ledger": self.members.columns(), "metrics": numbered}
        return sections | {"snapshots": self.snapshots.saved()}, notes

    def restore(self, sections: Sections, notes: JsonObject) -> None:
        """Go back to such a copy. Since then, undrawn members may have been added or removed."""
        self.members.restore(sections["ledger"], self.sizes.trials)
        columns = {name: sections["metrics"][str(nth)] for nth, name in enumerate(notes["metrics"])}
        of_the_trainer = columns.keys() - {*OWN_COLUMNS, *self.job.objective.record}
        if columns and (odd := {*self.metric_names} ^ of_the_trainer):
            problem = f"{min(odd)} is not both in this run's metrics.csv and a loss of the learner."
            raise ConfigError(f"{problem} Restore the learner, or start a new run.")
        # The experiment may now list its hyperparameters in another order.
        places = [notes["varied"].index(name) for name in self._varied]
        self.metrics = Metrics(columns, [[row[nth] for nth in places] for row in notes["hparams"]])
        self._set_goals()
        for name in _NOTES.split():
            setattr(self, name, notes[name])
        self.snapshots = Snapshots(sections.get("snapshots"))
        self.timers.resume(notes["seconds"], notes["elapsed"])
        for row in self.copies:
            self._inherit(row)

    # Questions

    @property
    def drawn_waves(self) -> list[range]:
        """The trials of each wave, as far as they have been drawn."""
        drawn = len(self.draws.configs)
        return [range(x.start, min(x.stop, drawn)) for x in self.sizes.waves if x.start < drawn]

    @property
    def targets(self) -> np.ndarray:
        """Each member heads for its own next evaluation, as far as its goal.

        So members with long rollouts update in the same interval, where they fill blocks together.
        """
        members = self.members
        return np.minimum(self.job.next_evaluation(members.scored_at, members.task), self.goals)

    @property
    def is_short_of_target(self) -> np.ndarray:
        return (self.members.steps < self.targets) & ~self.members.dropped

    @property
    def has_work_left(self) -> np.ndarray:
        return self.members.is_going & (self.members.scored_at < self.members.total_steps)

    @property
    def metrics_that_count(self) -> Metrics:
        return self.metrics.only(slice(self.twin_rows, None))

    @property
    def retrainings(self) -> list[Row]:
        """Those that are `retrained`, with each one's tasks taken together."""
        return over_tasks(self.retrained, self.members, self.job.objective)

    @property
    def env_steps(self) -> int:
        """The steps that have really been trained."""
        skipped = sum(row["step"] - row["diverged_at"] for row in self.revived)
        return int(self.members.steps.sum()) - skipped

    def status(self, is_over: bool = False) -> np.ndarray:
        members, begun = self.members, "stopped" if is_over else "running"
        conditions = {"failed": members.failed, "diverged": members.dropped}
        conditions |= {"stopped": members.stopped, "finished": ~self.has_work_left}
        return np.select([*conditions.values(), members.steps > 0], [*conditions, begun], "pending")

    def identities(self, rows: np.ndarray) -> np.ndarray:
        """[members, 3]: the run's seed, a trial and a seed, from which a random stream follows.

        Each task has a run's seed of its own, so that luck on one says nothing of the others.
        """
        streams = self.job.streams
        own = (
            np.column_stack(self.members.trial_and_seed(rows)) if streams is None else streams[rows]
        )
        seeds = (self.job.seed + _BETWEEN_TASKS * self.members.task[rows]) % 2**32
        return np.column_stack([seeds, own])

    def common_episodes(self, rows: np.ndarray) -> np.ndarray | None:
        """[members, 3]: what the episodes follow from where each population plays the same ones.

        It has the step that the evaluation was due at, as members overshoot that differently.
        """
        if not self.job.shares_episodes:
            return None
        steps, goals, every = self.members.steps[rows], self.goals[rows], self.job.eval_every
        due_at = np.where(steps >= goals, goals, steps // every * every)
        run_seed, _, population = self.identities(rows).T
        return np.column_stack([run_seed, _COMMON_EPISODES - population, due_at])

    def config_of(self, row: int) -> Config:
        return self._cloned_configs.get(row) or self.draws.configs[self.members.trial_of(row)]

    def value_of(self, row: int, name: str) -> object:
        """A hyperparameter, as the member's last update used it."""
        return value_at(self.config_of(row)[name], self.members.set_at[row])

    def varied_values(self, row: int) -> Row:
        """The member's cells under the hyperparameters that vary."""
        if self.members.trial_of(row) >= len(self.draws.configs):
            return dict.fromkeys(self._varied, np.nan)
        return {name: as_data(self.value_of(row, name)) for name in self._varied}

    def ranking(self) -> Ranking:
        return self.job.candidates.rank(self.members, self.job.objective)

    def has_reached_stop_score(self, ranking: Ranking) -> np.ndarray:
        """For each candidate. None has if there is no `stop.score`."""
        wanted, utility = self.job.stop_score, self.job.objective.utility
        if wanted is None:
            return np.zeros_like(ranking.is_complete)
        return ranking.is_eligible & (utility(ranking.score) >= utility(wanted))

    # Changes

    def resize(self, sizes: Sizes) -> None:
        """Change the sizes of what has not been drawn."""
        self.sizes = sizes
        self.members.restore(self.members.columns(), sizes.trials)
        self._set_goals()

    def record_progress(
        self, rows: np.ndarray, steps: np.ndarray, dropped: np.ndarray, failures: Mapping[int, str]
    ) -> None:
        """`failures` has the reason why each environment failed, by its place in `rows`."""
        self.members.record_steps(rows, steps, dropped)
        for nth, reason in failures.items():
            self.members.failed[rows[nth]] = True
            failure = {"step": int(steps[nth]), "reason": reason}
            self.failures.append(self.members.identity(rows[nth]) | failure)

    def record_evaluation(
        self,
        rows: np.ndarray,
        episodes: Episodes,
        metrics: Mapping[str, np.ndarray],
        copy_agents: CopyAgents = lambda rows: (),
    ) -> None:
        """Score those members, and add a row for each to the metrics.

        A score before the step that it was due at, as when time is up, is left out of the curve
        and the snapshots. A run that is then resumed would otherwise differ from an unbroken one.
        """
        members, job = self.members, self.job
        is_alive, is_due = ~members.dropped[rows], members.steps[rows] >= self.targets[rows]
        members.scored_at[rows] = members.steps[rows]
        scored, missing = rows[is_alive], np.full(len(rows), np.nan, np.float32)
        columns = {name: metrics.get(name, missing)[is_alive] for name in self.metric_names}
        members.score[scored] = job.objective.scores(episodes)[is_alive]
        members.win_rate[scored] = columns.get("win_rate", np.nan)
        for name, means in job.objective.recorded(episodes).items():
            columns[name] = members.recorded[name][scored] = means[is_alive]
        self.snapshots.update(rows[is_alive & is_due], members, job.objective, copy_agents)
        # A member is evaluated once an update at most, so the longest rollout sets the steps.
        every = job.eval_every * ceil_div(job.scheduler.largest_rollout, job.eval_every)
        # Curves that begin at different steps could not be compared.
        on_time = rows[is_alive & is_due & (self.twin_rows == 0)]
        spacing = job.on_tasks(every, members.task[on_time])
        members.extend_curves(on_time, self.goals[on_time], spacing, job.objective.utility(1.0))

        columns["trial"], columns["seed"] = members.trial_and_seed(scored)
        columns["task"] = members.task[scored]
        columns["step"], columns["score"] = members.steps[scored], members.score[scored]
        columns["length"] = np.mean(episodes.lengths, axis=1)[is_alive]
        columns["hparams"] = np.array([*map(self._hparams_now, scored.tolist())], int)
        self.metrics.add(columns)
        if len(self.timeline) >= _MOST_TIMES:
            self.timeline = self.timeline[::2]
        self.timeline.append((self.env_steps, round(self.timers.elapsed, 2)))

    def _hparams_now(self, row: int) -> int:
        """Kept where they cannot change, as making them would be most of a wide run's time."""
        if row not in self._hparams_of or self._has_schedules:
            self._hparams_of[row] = self.metrics.index_of([*self.varied_values(row).values()])
        return self._hparams_of[row]

    def record_round(
        self, rows: np.ndarray, stop: np.ndarray, copies: Sequence[Copy], states: JsonObject
    ) -> None:
        """Some of those members `stop`, and the others go on, perhaps as clones of their donors."""
        members = self.members
        members.stopped[rows[stop]] = True
        members.rung[rows[~stop]] += 1
        self._set_goals()
        self.scheduler_states |= states
        for clone, donor, hparams in copies:
            if members.dropped[clone]:
                self._revive(clone, int(members.steps[donor]))
            self.copies.append(self._lineage_row(clone, donor, hparams))
            self._inherit(self.copies[-1])
            members.inherit_scores(clone, donor)

    def _revive(self, row: int, step: int) -> None:
        """With its own count, it would train on past the end, and rewind every schedule."""
        members = self.members
        when = {"round": int(members.rung[row]), "diverged_at": int(members.steps[row])}
        self.revived.append(members.identity(row) | when | {"step": step})
        members.steps[row] = step

    def _lineage_row(self, clone: int, donor: int, hparams: Config) -> Row:
        members, old, donors = self.members, self.varied_values(clone), self.varied_values(donor)
        values = dict(zip(lineage.ROLES, (old, donors, donors | hparams), strict=True))
        return {
            "step": int(members.steps[clone]),
            **members.identity(clone),
            "donor": members.trial_of(donor),
            "trial_score": float(members.score[clone]),
            "donor_score": float(members.score[donor]),
            **{f"{x}_{role}": values[role][x] for x in self.job.inherited for role in values},
            "round": int(members.rung[clone]),
            "donor_step": int(members.steps[donor]),
        }

    def _inherit(self, copy: Row) -> None:
        clone, donor = (self.members.row_of(copy[who], copy["seed"]) for who in ("trial", "donor"))
        mutated = {name: copy[f"{name}_new"] for name in self.job.scheduler.space}
        self._cloned_configs[clone] = self.config_of(donor) | mutated
        self._hparams_of.pop(clone, None)

    def record_validation(self, rows: list[Row], collapses: Collapses, failures: list[Row]) -> None:
        self.retrained, self.collapses = rows, collapses._asdict()
        self.failures += failures

    def forget_twins_scores(self) -> None:
        """All so far. They stay in `metrics`, and count for nothing."""
        self.twin_rows = len(self.metrics)
        self.members.forget_scores()
        self.snapshots = Snapshots()

    def forget_validation(self) -> None:
        """And the play-off, which follows from it."""
        self.earlier_validation_steps += sum(row["steps"] for row in self.retrained)
        self.retrained, self.play_offs = [], [None] * len(self.job.tasks)
        self.earlier_winner = None
