"""Where every member stands, and the tables and summary that follow from it."""

from typing import Any

import numpy as np

from jaxtune.config.space import Config
from jaxtune.config.values import value_at
from jaxtune.config.writing import as_data
from jaxtune.engine.population import Evaluation
from jaxtune.store.ranking import Standings, best_member, rank_trials
from jaxtune.store.tables import Row
from jaxtune.tuning.study import Study


class Ledger:
    """Arrays have a row for each member of the study. NaN is no score."""

    def __init__(self, study: Study) -> None:
        self._study, self._varied = study, study.space.varied
        self._seeds, self._mode = study.experiment.seeds, study.experiment.eval.mode
        self.status = np.full(study.n_members, "pending", "U8")
        self.steps = np.zeros(study.n_members, np.int64)
        self.set_at = np.zeros(study.n_members, np.int64)
        self.score = np.full(study.n_members, np.nan)

    def config_of(self, member: int) -> Config:
        return self._study.configs[member // self._seeds]

    def in_force(self, member: int) -> Row:
        """The varied hyperparameters, as the member's last update used them."""
        config, step = self.config_of(member), self.set_at[member]
        return {name: as_data(value_at(config[name], step)) for name in self._varied}

    def _identity(self, member: int) -> Row:
        return dict(zip(("trial", "seed"), divmod(int(member), self._seeds), strict=True))

    def results(self) -> list[Row]:
        return [
            self._identity(member)
            | {"status": str(status), "steps": int(self.steps[member]), "score": self.score[member]}
            | self.in_force(member)
            for member, status in enumerate(self.status)
        ]

    def metrics_columns(self) -> list[str]:
        losses = {name: 0 for c in self._study.cohorts for name in c.work.learner.loss_names}
        fixed = ["trial", "seed", "step", "score", "train_return"]
        return [*fixed, *losses, "cut_episodes", *self._varied]

    def metrics(self, member: int, evaluation: Evaluation, row: int) -> Row:
        """The record of an evaluation, in whose arrays the member has `row`."""
        reward_sum, episodes = (column[row] for column in evaluation.tally)
        return {
            **self._identity(member),
            "step": int(self.steps[member]),
            "score": self.score[member],
            "train_return": reward_sum / np.float32(episodes) if episodes else np.nan,
            **{name: column[row] for name, column in evaluation.losses.items()},
            "cut_episodes": int(evaluation.played.cut[row].sum()),
            **self.in_force(member),
        }

    def standings(self) -> Standings:
        by_trial = (-1, self._seeds)
        return rank_trials(self.status.reshape(by_trial), self.score.reshape(by_trial), self._mode)

    def best(self) -> tuple[Config, dict[str, Any]] | None:
        """The winning config, and what the summary says of it."""
        standings = self.standings()
        trial = int(standings.order[0])
        if np.isnan(standings.score[trial]):
            return None
        config, score = self._study.configs[trial], float(standings.score[trial])
        described = {"trial": trial, "seed": None, "hparams": as_data(config), "score": score}
        return config, described | {"validation": None}

    def best_agent(self) -> Row | None:
        member = best_member(self.score, self._mode)
        return (
            None
            if member is None
            else self._identity(member) | {"score": float(self.score[member])}
        )
