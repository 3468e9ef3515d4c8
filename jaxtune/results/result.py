"""Result: a run's tables, with its policies and its figures."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxtune.config.schema import Eval, Experiment
from jaxtune.config.source import env_given_as
from jaxtune.core.errors import under, warn, with_short_tracebacks
from jaxtune.core.interrupts import whole_imports
from jaxtune.core.sections import parse_section
from jaxtune.report.terminal import outcome
from jaxtune.results.scores import Scores
from jaxtune.results.to_optuna import study_of
from jaxtune.store.agents import AgentId, has_diverged, pick_agent, place_of
from jaxtune.store.run_data import RunData

if TYPE_CHECKING:
    import optuna
    import pandas as pd

    from jaxtune.report.plots import Plots
    from jaxtune.results.policy import Policy, Trained


class Result(RunData):
    """A run, as its folder held it when it was opened.

    Attributes:
        path: the run folder.
        summary: summary.json.
        best, best_agent: None if no member has a score. With `tasks`, each has its own best agent.
        trials, members, metrics, lineage, validation, tasks: the tables, as DataFrames.
    """

    def __init__(
        self,
        path: Path,
        objects: Mapping[str, object] | None = None,
        experiment: Experiment | None = None,
    ) -> None:
        """A run that has just ended keeps its Python `objects`, and the `experiment` with them."""
        super().__init__(path)
        self._objects, self._as_run = objects or {}, experiment

    def _repr_pretty_(self, printer: Any, is_cycle: bool) -> None:
        """IPython shows what the command line prints."""
        printer.text(outcome(self))

    @with_short_tracebacks
    def policy(
        self,
        trial: int | None = None,
        seed: int | None = None,
        agent: int | str | None = None,
        *,
        task: int | str | None = None,
    ) -> "Policy":
        """A member's policy, as its newest checkpoint holds it; by default the best agent's.

        Where there are many agents, it is the policy of `agent`; by default the first one trained.
        That is a number, or with PettingZoo also a name. A run with `tasks` needs the name or the
        number of a `task`, and gives the winning config's best agent on it.
        This imports the user's code only if the network or the learner is the user's own.
        """
        return trained_member(self, pick_agent(self, trial, seed, task)).policy(agent)

    @with_short_tracebacks
    def evaluate(
        self,
        trial: int | None = None,
        seed: int | None = None,
        *,
        episodes: int = 100,
        env: object = None,
        task: int | str | None = None,
        max_steps: int | None = None,
    ) -> Scores:
        """Score a member on episodes with new seeds; by default the best agent.

        Runs with the same `seed` key get the same episodes.

        Args:
            env: another environment, or changes to the run's as ``{"kwargs": ..., "params": ...}``.
            task: as in `policy`.
            max_steps: where an episode is cut, in place of the run's `eval.max_steps`.
        """
        with whole_imports():
            from jaxtune.results.evaluate import Evaluation  # imports JAX

        with under("env"):
            other = None if env is None else env_given_as(env)
        wanted = parse_section(Eval, {"episodes": episodes, "max_steps": max_steps})
        agent = pick_agent(self, trial, seed, task)
        trained = trained_member(self, agent)
        evaluation = Evaluation(self, agent, trained, self._as_run, other, "env")
        return evaluation.play(wanted.episodes, wanted.max_steps)

    @with_short_tracebacks
    def export(
        self,
        path: str | os.PathLike[str],
        trial: int | None = None,
        seed: int | None = None,
        agent: int | str | None = None,
        *,
        task: int | str | None = None,
    ) -> None:
        """Write a file for other tools.

        A ``.onnx`` holds the deterministic policy that `policy` gives for the same arguments. A
        ``.yml`` holds the winning config as an rl-zoo entry, with a warning for what that lacks.
        """
        with whole_imports():
            from jaxtune.results.export import export  # imports JAX

        def policy() -> "Trained":
            return trained_member(self, pick_agent(self, trial, seed, task)).of_agent(agent)

        is_picked = (trial, seed, agent) != (None, None, None)
        export(self, Path(path).expanduser(), policy, is_picked, task)

    @property
    def importances(self) -> "pd.DataFrame":
        """A row for each varied hyperparameter, the most important first.

        `importance` is the share of the variance in the trials' ranks that it explains, between
        `low` and `high` with 95% confidence. It `matters` if that is clear of chance. Where the
        trials cannot tell, there are no rows, and a warning says why.
        """
        from jaxtune.report.importances import importances  # imports pandas

        found = importances(self)
        if found.table.empty:
            warn(found.caption)
        return found.table

    @property
    def plot(self) -> "Plots":
        """The report's figures, such as ``result.plot.curves()``."""
        from jaxtune.report.plots import Plots  # imports Plotly

        return Plots(self)

    def to_optuna(
        self,
        storage: "str | optuna.storages.BaseStorage | None" = None,
        study_name: str | None = None,
    ) -> "optuna.Study":
        """The run as a study, for Optuna's plots and dashboard.

        Args:
            storage: where to keep it, such as ``"sqlite:///runs.db"``. By default, in memory.
            study_name: by default, the run folder's name.
        """
        return study_of(self, storage, study_name or self.path.resolve().name)


def trained_member(result: Result, agent: AgentId) -> "Trained":
    with whole_imports():
        from jaxtune.results.policy import load_trained  # imports JAX
        from jaxtune.store.saved_member import read_member

    if has_diverged(result, agent):
        warn(f"trial {agent.trial}, seed {agent.seed} diverged, so its actions mean nothing.")
    return load_trained(result.path, read_member(*place_of(result, agent)), result._objects)


@with_short_tracebacks
def load(path: str | os.PathLike[str]) -> Result:
    """Open a run folder, finished or not."""
    return Result(Path(path).expanduser())
