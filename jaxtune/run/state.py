"""All that the host knows of a run: where each member stands, and what has happened so far."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from jaxtune.config.space import Config
from jaxtune.config.values import value_at
from jaxtune.config.writing import as_data
from jaxtune.engine.population import Evaluation
from jaxtune.results import lineage
from jaxtune.results.ranking import Ranking, rank_trials
from jaxtune.run.prepare.study import Study
from jaxtune.search.halving import survivors
from jaxtune.search.schedulers import round_step
from jaxtune.store.csv_files import Row, csv_text

_COLUMNS = (
    "steps",
    "scored_at",
    "set_at",
    "score",
    "dropped",
    "failed",
    "win_rate",
    "rung",
    "stopped",
    "kept_in",
)
_ACTIVITIES = (
    "compile",
    "train",
    "init",
    "env",
    "schedule",
    "eval",
    "eval_env",
    "search",
    "validate",
    "save",
)


class RunState:
    """Arrays have a row for each member of the study.

    Attributes:
        scored_at: the steps at its last evaluation.
        set_at: the step whose scheduled values its last update used.
        score: NaN is no score.
        dropped: it has diverged, or its environment has `failed`.
        rung: the cuts that it has survived under halving, before it was perhaps `stopped`.
        kept_in: the checkpoint that holds its state, or -1.
        metrics: the text of metrics.csv, in pieces.
        copies: the rows of lineage.csv.
        failures: each failure of an environment, with its member, step and reason.
        built: the cohorts whose programs have been built, by their numbers.
        retrained: the rows of validation.csv, once they are all in.
        retrained_for: a digest of the tuning and the settings that those rows followed.
    """

    def __init__(self, study: Study) -> None:
        self._study, self._experiment = study, study.experiment
        self._seeds, n = study.experiment.seeds, study.n_members
        self.varied = study.space.varied
        self.inherited = [
            name for name in self.varied if study.space.declared[name].kind != "structure"
        ]
        self.steps, self.scored_at, self.set_at, self.rung = np.zeros((4, n), np.int64)
        self.score, self.win_rate = np.full((2, n), np.nan)
        self.dropped, self.failed, self.stopped = np.zeros((3, n), bool)
        self.kept_in, self._rungs = np.full(n, -1), study.rungs
        self.has_wins = getattr(study.cohorts[0].workload.scoring.env, "has_winner", False)

        losses = {
            name: 0 for cohort in study.cohorts for name in cohort.workload.learner.loss_names
        }
        fixed = ["trial", "seed", "step", "score", *["win_rate"] * self.has_wins, "train_return"]
        self._metrics_columns = [*fixed, *losses, "cut_episodes", *self.varied]
        self.metrics_header = csv_text(self._metrics_columns, [])
        self.metrics = [self.metrics_header]
        self.copies: list[Row] = []
        self.failures: list[Row] = []
        self.retrained: list[Row] = []
        self.retrained_for = ""
        self.rounds_held = 0
        self.built: set[int] = set()
        self.seconds = dict.fromkeys(_ACTIVITIES, 0.0)
        self._started = time.monotonic()
        self._cloned_configs: dict[int, Config] = {}

    def saved(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        """Copies, as arrays and as JSON."""
        arrays = {name: getattr(self, name).copy() for name in _COLUMNS}
        return arrays, {
            "metrics": "".join(self.metrics),
            "copies": list(self.copies),
            "failures": list(self.failures),
            "retrained": list(self.retrained),
            "retrained_for": self.retrained_for,
            "rounds_held": self.rounds_held,
            "built": sorted(self.built),
            "seconds": dict(self.seconds),
            "elapsed": self.elapsed,
        }

    def restore(self, arrays: Mapping[str, np.ndarray], notes: Mapping[str, Any]) -> None:
        """Members that were added since stay as they start."""
        for name in _COLUMNS:
            getattr(self, name)[: len(arrays[name])] = arrays[name]
        self.metrics, self.rounds_held = [notes["metrics"]], notes["rounds_held"]
        self.built, self.seconds = set(notes["built"]), self.seconds | notes["seconds"]
        self.failures = notes["failures"]
        self.retrained, self.retrained_for = notes["retrained"], notes["retrained_for"]
        self._started -= notes["elapsed"]
        for copy in notes["copies"]:
            self._follow(copy)

    @property
    def elapsed(self) -> float:
        """Seconds that the run has had, in all its sittings."""
        return time.monotonic() - self._started

    @contextmanager
    def timing(self, *activities: str) -> Iterator[None]:
        started = time.perf_counter()
        try:
            yield
        finally:
            for activity in activities:
                self.seconds[activity] += time.perf_counter() - started

    @property
    def meeting_point(self) -> int:
        """The step of the next round, or else the end."""
        scheduler, total = self._experiment.pbt, self._experiment.total_steps
        return min(round_step(scheduler, self.rounds_held + 1), total) if scheduler else total

    @property
    def goals(self) -> np.ndarray:
        """The step at which each member must wait for a scheduler, or else the end."""
        return np.minimum(self._rungs[self.rung], self.meeting_point)

    @property
    def has_work_left(self) -> np.ndarray:
        return (self.scored_at < self._experiment.total_steps) & ~self.dropped & ~self.stopped

    def status(self, is_over: bool = False) -> np.ndarray:
        conditions = [self.failed, self.dropped, self.stopped, ~self.has_work_left, self.steps > 0]
        names = ["failed", "diverged", "stopped", "finished", "stopped" if is_over else "running"]
        return np.select(conditions, names, "pending")

    def note(self, members: np.ndarray, steps: np.ndarray, dropped: np.ndarray) -> None:
        self.steps[members], self.dropped[members] = steps, dropped
        self.failed[members] &= dropped
        self.score[members[dropped]] = self.win_rate[members[dropped]] = np.nan

    def add_failure(self, member: int, reason: str) -> None:
        self.failed[member] = True
        step = int(self.steps[member])
        self.failures.append(self.identity(member) | {"step": step, "reason": reason})

    def config_of(self, member: int) -> Config:
        return self._cloned_configs.get(member) or self._study.configs[member // self._seeds]

    def in_force(self, member: int) -> Row:
        """The varied hyperparameters, as the member's last update used them."""
        if member // self._seeds >= self._study.n_drawn:
            return dict.fromkeys(self.varied, np.nan)
        config, step = self.config_of(member), self.set_at[member]
        return {name: as_data(value_at(config[name], step)) for name in self.varied}

    def identity(self, member: int) -> Row:
        return dict(zip(("trial", "seed"), divmod(int(member), self._seeds), strict=True))

    def add_metrics(self, members: np.ndarray, rows: np.ndarray, evaluation: Evaluation) -> None:
        """Record the evaluation of ``members[rows]``, whose scores are already in."""

        def record(row: int) -> Row:
            member = int(members[row])
            reward_sum, episodes = (column[row] for column in evaluation.tally)
            return {
                **self.identity(member),
                "step": int(self.steps[member]),
                "score": self.score[member],
                "win_rate": self.win_rate[member],
                "train_return": reward_sum / np.float32(episodes) if episodes else np.nan,
                **{name: column[row] for name, column in evaluation.losses.items()},
                "cut_episodes": int(evaluation.stats.cut[row].sum()),
                **self.in_force(member),
            }

        self.metrics.append(csv_text(self._metrics_columns, map(record, rows), header=False))

    def add_copy(self, member: int, donor: int, mutated: Config) -> None:
        """Record that `member` becomes a clone of `donor`, in the round under way."""
        old, donors = self.in_force(member), self.in_force(donor)
        values = dict(zip(lineage.ROLES, (old, donors, donors | mutated), strict=True))
        self._follow(
            {
                "step": int(self.steps[member]),
                **self.identity(member),
                "donor": self.identity(donor)["trial"],
                "trial_score": float(self.score[member]),
                "donor_score": float(self.score[donor]),
                **{
                    f"{name}_{role}": values[role][name]
                    for name in self.inherited
                    for role in values
                },
                "round": self.rounds_held + 1,
                "donor_step": int(self.steps[donor]),
            }
        )
        self.score[member], self.scored_at[member] = self.score[donor], self.steps[member]
        self.win_rate[member] = self.win_rate[donor]

    def _follow(self, copy: Row) -> None:
        member, donor = (copy[who] * self._seeds + copy["seed"] for who in ("trial", "donor"))
        mutated = {name: copy[f"{name}_new"] for name in self._experiment.pbt.mutate}
        self._cloned_configs[member] = self.config_of(donor) | mutated
        self.copies.append(copy)

    @property
    def ranked_together(self) -> int:
        """Members in each entry of the standings: a trial's seeds, but one under PBT."""
        return 1 if self._experiment.pbt else self._seeds

    def ranking(self) -> Ranking:
        shape = (-1, self.ranked_together)
        is_lost, score, rung = (x.reshape(shape) for x in (self.dropped, self.score, self.rung))
        return rank_trials(is_lost, score, self._experiment.eval.mode, rung)

    def cut(self, trials: Sequence[int]) -> None:
        """Move the best of `trials`, which have met at a rung, on to the next. Stop the others."""
        ranking = self.ranking()
        ranked = ranking.order[np.isin(ranking.order, trials)]
        best = ranked[: survivors(self._experiment.halving, len(trials))]
        going_on = self._study.members_of(best[~np.isnan(ranking.score[best])])
        self.stopped[np.setdiff1d(self._study.members_of(trials), going_on)] = True
        self.rung[going_on] += 1
