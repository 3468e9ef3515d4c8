"""Result: a run's tables, with its policies and its figures."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxtune.config.schema import EnvSpec, Eval, OtherEnv
from jaxtune.core.errors import under, warn
from jaxtune.core.sections import parse_section
from jaxtune.report.terminal import outcome
from jaxtune.results.scores import Scores
from jaxtune.results.to_optuna import study_of
from jaxtune.store.run_data import RunData, has_diverged, pick_agent, place_of

if TYPE_CHECKING:
    import optuna

    from jaxtune.report.plots import Plots
    from jaxtune.results.policy import Policy, Trained


class Result(RunData):
    """A run, as its folder held it when it was opened.

    Attributes:
        path: the run folder.
        summary: summary.json.
        best, best_agent: None if no member has a score.
        trials, members, metrics, lineage, validation: the tables, as DataFrames.
    """

    def __init__(
        self, path: Path, objects: Mapping[str, object] | None = None, env: EnvSpec | None = None
    ) -> None:
        """A run that has just ended keeps its Python `objects`, and the `env` that scored it."""
        super().__init__(path)
        self._objects, self._env = objects or {}, env

    def _repr_pretty_(self, printer: Any, is_cycle: bool) -> None:
        """IPython shows what the command line prints."""
        printer.text(outcome(self))

    def policy(
        self, trial: int | None = None, seed: int | None = None, agent: int | str | None = None
    ) -> "Policy":
        """A member's policy, as its newest checkpoint holds it; by default the best agent's.

        Where there are many agents, it is the policy of `agent`; by default the first one trained.
        That is a number, or with PettingZoo also a name.
        This imports the user's code only if the network or the learner is the user's own.
        """
        return trained_member(self, *pick_agent(self, trial, seed)).policy(agent)

    def evaluate(
        self,
        trial: int | None = None,
        seed: int | None = None,
        *,
        episodes: int = 100,
        env: object = None,
    ) -> Scores:
        """Score a member on episodes that tuning never saw; by default the best agent.

        Runs with the same `seed` key get the same episodes.

        Args:
            env: another environment, or changes to the run's as ``{"kwargs": ..., "params": ...}``.
        """
        from jaxtune.results.evaluate import Evaluation  # imports JAX

        with under("env"):
            written = env if isinstance(env, Mapping) else {"id": env}
            other = None if env is None else parse_section(OtherEnv, written)
        count = parse_section(Eval, {"episodes": episodes}).episodes
        trial, seed = pick_agent(self, trial, seed)
        trained = trained_member(self, trial, seed)
        return Evaluation(self, trained, self._env, other, "env").play(trial, seed, count)

    def export(
        self,
        path: str | os.PathLike[str],
        trial: int | None = None,
        seed: int | None = None,
        agent: int | str | None = None,
    ) -> None:
        """Write a file for other tools.

        A ``.onnx`` holds the deterministic policy that `policy` gives for the same arguments. A
        ``.yml`` holds the winning config as an rl-zoo entry, with a warning for what that lacks.
        """
        from jaxtune.results.export import export  # imports JAX

        def policy() -> "Trained":
            return trained_member(self, *pick_agent(self, trial, seed)).of_agent(agent)

        export(self, Path(path).expanduser(), policy, (trial, seed, agent) != (None, None, None))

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


def trained_member(result: Result, trial: int, seed: int) -> "Trained":
    from jaxtune.results.policy import load_trained, read_member  # imports JAX

    if has_diverged(result, trial, seed):
        warn(f"trial {trial}, seed {seed} diverged, so its actions mean nothing.")
    return load_trained(result.path, read_member(*place_of(result, trial, seed)), result._objects)


def load(path: str | os.PathLike[str]) -> Result:
    """Open a run folder, finished or not."""
    return Result(Path(path).expanduser())
