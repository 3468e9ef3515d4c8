"""All that the host knows of a run: the draws, where each member stands, and what has happened."""

import copy
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np

from jaxtune.config.writing import as_data
from jaxtune.core.arrays import ceil_div
from jaxtune.core.types import JsonObject, Row
from jaxtune.engine.population import Evaluation, Failures
from jaxtune.engine.scoring import scores_of
from jaxtune.search.checked_scheduler import Copy
from jaxtune.search.schedulers.timing import largest_rollout
from jaxtune.selection import lineage
from jaxtune.selection.estimates import Collapses
from jaxtune.selection.ranking import Ranking, merit_of, rank_trials
from jaxtune.setup.draws import Draws
from jaxtune.setup.study import Study
from jaxtune.space.forms import value_at
from jaxtune.space.search_space import Config
from jaxtune.store import folder, migrate
from jaxtune.store.csv_files import cells_of, csv_text, lines_of

# What a checkpoint holds, under these names.
_ARRAYS = "steps scored_at set_at score dropped failed win_rate rung stopped kept_in"
_ARRAYS += " curve_sum curve_weight curve_step curve_last setback_sum setback_count"
_NOTES = "copies revived failures retrained retrained_for rounds_held scheduler_states built"
_NOTES += " timeline collapses play_off"
_MOST_TIMES = 500
_ACTIVITIES = "compile train init env schedule eval eval_env search validate play_off save"


class Timers:
    """Where a run's time has gone, over all its sessions. Some activities are parts of others."""

    def __init__(self) -> None:
        self.seconds = dict.fromkeys(_ACTIVITIES.split(), 0.0)
        self._started = time.monotonic()

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._started

    def resume(self, seconds: Mapping[str, float], elapsed: float) -> None:
        self.seconds |= seconds
        self._started -= elapsed

    @contextmanager
    def timing(self, *activities: str) -> Iterator[None]:
        started = time.perf_counter()
        try:
            yield
        finally:
            for activity in activities:
                self.seconds[activity] += time.perf_counter() - started

    def add_environments(self, training: float, evaluating: float) -> None:
        # `training` may be an estimate, from a moment when the machine was busier.
        most = self.seconds["train"] - self.seconds["schedule"]
        self.seconds["env"] = min(self.seconds["env"] + training, most)
        self.seconds["eval_env"] += evaluating


class RunState:
    """Others read it, and change it only through its methods. Arrays have a row for each member.

    Attributes:
        scored_at: the steps at its last evaluation.
        set_at: the step whose scheduled values its last update used.
        score: NaN is no score.
        curve_sum, curve_weight: of its scores at steps that all members share, each weighted by
            its step.
        curve_step, curve_last: the latest evaluation in that curve.
        setback_sum, setback_count: the squares of what its score lost from each evaluation to the
            next, and their number.
        dropped: it has diverged, or its environment has `failed`.
        rung: the rounds that it has survived, before it was perhaps `stopped`.
        kept_in: the checkpoint that holds its state, or -1.
        metrics: the text of metrics.csv, in pieces.
        copies: the rows of lineage.csv, from the `rounds_held` by a scheduler that clones.
        revived: each clone that replaced a dropped member, and so skipped to its donor's step.
        failures: each failure of an environment, with its member, step and reason.
        timeline: at evaluations, the steps of all members and the seconds that had passed.
        built: the cohorts whose programs have been built, by their numbers.
        retrained: the rows of validation.csv, once they are all in.
        retrained_for: a digest of the tuning and the settings that those rows and the
            play-off followed.
        collapses: the fields of the Collapses that validation found in tuning.
        play_off: how the agent that ships was chosen, once it has been.
        length_sum, evaluations: of this session alone, the mean lengths of each member's
            evaluation episodes, and their number.
        cut_short: the stage in which `stop.time` has ended this session, if it has.
    """

    def __init__(self, study: Study) -> None:
        self.study, self._experiment = study, study.experiment
        self._seeds, n = study.experiment.seeds, study.n_members
        self.draws, self.timers = study.draws, Timers()
        self.steps, self.scored_at, self.set_at, self.rung = np.zeros((4, n), np.int64)
        self.score, self.win_rate = np.full((2, n), np.nan)
        self.dropped, self.failed, self.stopped = np.zeros((3, n), bool)
        self.curve_sum, self.curve_weight, self.curve_step, self.curve_last = np.zeros((4, n))
        self.setback_sum, self.setback_count = np.zeros((2, n))
        self.kept_in = np.full(n, -1)
        self.length_sum, self.evaluations = np.zeros((2, n))
        self.metrics_header = csv_text(study.metrics_columns, [])
        self.metrics = [self.metrics_header]
        self.copies: list[Row] = []
        self.revived: list[Row] = []
        self.failures: list[Row] = []
        self.retrained: list[Row] = []
        self.retrained_for = ""
        self.collapses = Collapses()._asdict()
        self.play_off: JsonObject | None = None
        self.cut_short: str | None = None
        self.rounds_held = 0
        self.scheduler_states: dict[str, JsonObject] = {}
        self.built: list[int] = []
        self.timeline: list[tuple[int, float]] = []
        self._varied, self._skipped = study.space.varied, 0
        self._has_schedules = bool(study.space.schedules)
        # A member is evaluated once an update at most, so the longest rollout sets the steps.
        every = study.experiment.eval.every or study.experiment.total_steps
        rollout = largest_rollout(study.experiment, study.space, study.scheduler.clones)
        self._curve_interval = every * ceil_div(rollout, every)
        self._cells: dict[int, list[str]] = {}
        self._cloned_configs: dict[int, Config] = {}

    def saved(self) -> tuple[dict[str, np.ndarray], JsonObject]:
        """A snapshot for a checkpoint, as arrays and as JSON."""
        arrays = {name: getattr(self, name).copy() for name in _ARRAYS.split()}
        notes = {name: copy.copy(getattr(self, name)) for name in _NOTES.split()}
        times = {"seconds": dict(self.timers.seconds), "elapsed": self.timers.elapsed}
        return arrays, notes | times | {"metrics": "".join(self.metrics)}

    def restore(self, arrays: Mapping[str, np.ndarray], notes: JsonObject) -> None:
        """Go back to a snapshot. Since then, undrawn members may have been added or removed."""
        for name in _ARRAYS.split():
            getattr(self, name)[: len(arrays[name])] = arrays[name][: len(self.steps)]
        for name in _NOTES.split():
            setattr(self, name, notes[name])
        self.metrics = [migrate.table_text(folder.METRICS, notes["metrics"], self.metrics_header)]
        self.timers.resume(notes["seconds"], notes["elapsed"])
        self._skipped = sum(row["step"] - row["diverged_at"] for row in self.revived)
        for row in self.copies:
            self._inherit(row)

    # Questions

    @property
    def goals(self) -> np.ndarray:
        """The step at which each member must wait for the scheduler, or else the end."""
        scheduler = self.study.scheduler
        if scheduler.clones and self.rounds_held < len(scheduler.rounds):
            return np.full_like(self.steps, scheduler.rounds[self.rounds_held])
        return scheduler.rungs[self.rung]

    @property
    def is_going(self) -> np.ndarray:
        return ~self.dropped & ~self.stopped

    @property
    def has_work_left(self) -> np.ndarray:
        return self.is_going & (self.scored_at < self._experiment.total_steps)

    @property
    def awaits_score(self) -> np.ndarray:
        return (self.steps > self.scored_at) & ~self.dropped

    @property
    def env_steps(self) -> int:
        """The steps that have really been trained."""
        return int(self.steps.sum()) - self._skipped

    @property
    def curve_score(self) -> np.ndarray:
        """It is NaN where the score is."""
        curve = self.curve_sum / np.maximum(self.curve_weight, 1)
        return np.where(np.isnan(self.score) | (self.curve_weight == 0), self.score, curve)

    @property
    def noise(self) -> float | None:
        """The deviation of one evaluation, going by how far curves fall back, if any could have."""
        count = self.setback_count.sum()
        return float(np.sqrt(self.setback_sum.sum() / count)) if count else None

    @property
    def merit(self) -> np.ndarray:
        """What each member is ranked by. It is NaN where the score is."""
        if self._experiment.eval.rank_by == "last":
            return self.score
        return merit_of(self.score, self.curve_score, self.noise)

    @property
    def scores_to_show(self) -> dict[str, np.ndarray]:
        is_by_curve = self._experiment.eval.rank_by == "curve"
        return {"score": self.score} | ({"curve_score": self.curve_score} if is_by_curve else {})

    @property
    def rung_to_rank_by(self) -> np.ndarray:
        return self.rung if self.study.scheduler.survivors_first else np.zeros_like(self.rung)

    def status(self, is_over: bool = False) -> np.ndarray:
        conditions = [self.failed, self.dropped, self.stopped, ~self.has_work_left, self.steps > 0]
        names = ["failed", "diverged", "stopped", "finished", "stopped" if is_over else "running"]
        return np.select(conditions, names, "pending")

    def identity(self, member: int) -> Row:
        trial, seed = divmod(int(member), self._seeds)
        return {"trial": trial, "seed": seed}

    def config_of(self, member: int) -> Config:
        return self._cloned_configs.get(member) or self.draws.configs[member // self._seeds]

    def value_of(self, member: int, name: str) -> object:
        """A hyperparameter, as the member's last update used it."""
        return value_at(self.config_of(member)[name], self.set_at[member])

    def varied_values(self, member: int) -> Row:
        """The member's cells under the hyperparameters that vary."""
        if member // self._seeds >= len(self.draws.configs):
            return dict.fromkeys(self._varied, np.nan)
        return {name: as_data(self.value_of(member, name)) for name in self._varied}

    def ranking(self) -> Ranking:
        """Of trials, or of members if they are cloned."""
        shape = (-1, self.study.ranked_together)
        columns = self.dropped, self.score, self.rung_to_rank_by, self.merit
        is_lost, score, rung, merit = (column.reshape(shape) for column in columns)
        mode, failed = self._experiment.eval.mode, self.failed.reshape(shape)
        return rank_trials(is_lost, score, mode, rung, merit, failed)

    def has_reached_stop_score(self, ranking: Ranking) -> np.ndarray:
        """For each entry of the `ranking`. None has if there is no `stop.score`."""
        wanted, sign = self._experiment.stop.score, self._experiment.eval.sign
        if wanted is None:
            return np.zeros_like(ranking.is_whole)
        return ranking.is_whole & (sign * ranking.score >= sign * wanted)

    # Changes

    def record_draws(self, draws: Draws) -> None:
        self.draws = draws

    def record_program(self, cohort: int) -> None:
        self.built = sorted({*self.built, cohort})

    def record_checkpoint(self, members: np.ndarray, number: int) -> None:
        self.kept_in[members] = number

    def record_progress(
        self, members: np.ndarray, steps: np.ndarray, dropped: np.ndarray, failures: Failures
    ) -> None:
        """Take in what a population says of its `members`. `failures` are by its rows."""
        moved = members[steps > self.steps[members]]
        self.set_at[moved] = self.steps[moved]
        self.steps[members], self.dropped[members] = steps, dropped
        self.failed[members] &= dropped
        self.score[members[dropped]] = self.win_rate[members[dropped]] = np.nan
        for row, reason in failures.items():
            self.failed[members[row]] = True
            failure = {"step": int(steps[row]), "reason": reason}
            self.failures.append(self.identity(members[row]) | failure)

    def record_evaluation(
        self,
        members: np.ndarray,
        wanted: np.ndarray,
        evaluation: Evaluation,
        due_at: np.ndarray | int = 0,
    ) -> None:
        """Score ``members[wanted]``, and add their rows to metrics.csv.

        A score before the step that it was `due_at`, as when time is up, is left out of the curve.
        A run that is then resumed would otherwise rank differently from an unbroken one.
        """
        self.scored_at[members[wanted]] = self.steps[members[wanted]]
        stats, rows = evaluation.stats, np.flatnonzero(wanted & ~self.dropped[members])
        self.score[members[rows]] = scores_of(stats, self._experiment.eval)[rows]
        scored = members[rows]
        self._extend_curves(scored[(self.steps[members] >= due_at)[rows]])
        self.length_sum[scored] += stats.lengths.mean(axis=1)[rows]
        self.evaluations[scored] += 1
        if stats.won is not None:
            self.win_rate[members[rows]] = stats.won.mean(axis=1)[rows]

        trials, seeds = np.divmod(scored, self._seeds)
        reward_sum, episodes = (column[rows] for column in evaluation.tally)
        mean_return = reward_sum / np.maximum(episodes, 1).astype(np.float32)
        numbers = {
            "trial": trials,
            "seed": seeds,
            "step": self.steps[scored],
            "score": self.score[scored],
            "win_rate": self.win_rate[scored],
            "train_return": np.where(episodes, mean_return, np.nan),
            **{name: column[rows] for name, column in evaluation.losses.items()},
            "cut_episodes": stats.cut[rows].sum(axis=1),
        }
        names = [name for name in self.study.metrics_columns if name not in self._varied]
        columns = [numbers.get(name, np.full(len(rows), np.nan)) for name in names]
        self.metrics.append(lines_of(columns, map(self._varied_cells, scored.tolist())))
        if len(self.timeline) >= _MOST_TIMES:
            self.timeline = self.timeline[::2]
        self.timeline.append((self.env_steps, round(self.timers.elapsed, 2)))

    def _extend_curves(self, members: np.ndarray) -> None:
        """Add their scores at the shared steps that they have just passed, by interpolation."""
        step, score, goal = self.steps[members], self.score[members], self.goals[members]
        before = self.curve_step[members]
        has_before = (before > 0) & (before < step) & ~np.isnan(self.curve_last[members])
        gain = np.where(has_before, score - self.curve_last[members], 0)
        regular = np.minimum(step, goal - 1) // self._curve_interval * self._curve_interval
        for shared in (regular, goal):
            weight = shared * ((before < shared) & (shared <= step))
            overshoot = (step - shared) / np.maximum(step - before, 1)
            self.curve_sum[members] += weight * (score - gain * overshoot)
            self.curve_weight[members] += weight
        setback = np.minimum(self._experiment.eval.sign * gain, 0)
        self.setback_sum[members] += np.nan_to_num(setback) ** 2
        self.setback_count[members] += has_before
        self.curve_step[members], self.curve_last[members] = step, score

    def _varied_cells(self, member: int) -> list[str]:
        """Kept where they cannot change, as making them would be most of a wide run's time."""
        if member in self._cloned_configs or self._has_schedules:
            return cells_of(self.varied_values(member).values())
        if (trial := member // self._seeds) not in self._cells:
            self._cells[trial] = cells_of(self.varied_values(member).values())
        return self._cells[trial]

    def record_stops(self, members: np.ndarray, stop: np.ndarray, states: JsonObject) -> None:
        """End a round in which some of `members` stop, and the others go on to the next rung."""
        self.stopped[members[stop]] = True
        self.rung[members[~stop]] += 1
        self.scheduler_states |= states

    def record_copies(self, copies: Sequence[Copy], states: JsonObject) -> None:
        """End a round in which members become clones of their donors."""
        self.rounds_held += 1
        self.scheduler_states |= states
        for member, donor, hparams in copies:
            if self.dropped[member]:
                self._revive(member, int(self.steps[donor]))
            self.copies.append(self._lineage_row(member, donor, hparams))
            self._inherit(self.copies[-1])
            curve = self.curve_sum, self.curve_weight, self.curve_last
            for column in (self.score, self.win_rate, *curve):
                column[member] = column[donor]
            self.scored_at[member] = self.curve_step[member] = self.steps[member]

    def _revive(self, member: int, step: int) -> None:
        """With its own count, it would train on past the end, and rewind every schedule."""
        own = int(self.steps[member])
        when = {"round": self.rounds_held, "diverged_at": own, "step": step}
        self.revived.append(self.identity(member) | when)
        self.steps[member] = step
        self._skipped += step - own

    def _lineage_row(self, member: int, donor: int, hparams: Config) -> Row:
        old, donors = self.varied_values(member), self.varied_values(donor)
        values = dict(zip(lineage.ROLES, (old, donors, donors | hparams), strict=True))
        inherited = self.study.inherited
        return {
            "step": int(self.steps[member]),
            **self.identity(member),
            "donor": self.identity(donor)["trial"],
            "trial_score": float(self.score[member]),
            "donor_score": float(self.score[donor]),
            **{f"{name}_{role}": values[role][name] for name in inherited for role in values},
            "round": self.rounds_held,
            "donor_step": int(self.steps[donor]),
        }

    def _inherit(self, row: Row) -> None:
        member, donor = (row[who] * self._seeds + row["seed"] for who in ("trial", "donor"))
        mutated = {name: row[f"{name}_new"] for name in self.study.scheduler.space}
        self._cloned_configs[member] = self.config_of(donor) | mutated

    def record_validation(self, rows: list[Row], collapses: Collapses, failures: list[Row]) -> None:
        self.retrained, self.collapses = rows, collapses._asdict()
        self.failures += failures

    def record_play_off(self, play_off: JsonObject | None, digest: str) -> None:
        self.play_off, self.retrained_for = play_off, digest

    def record_cut(self, stage: str | None) -> None:
        self.cut_short = stage

    def forget_validation(self) -> None:
        """And the play-off, which follows from it."""
        self.retrained, self.play_off = [], None
