"""Runs side by side: their costs and winners, the settings that differ, and who is ahead."""

import os
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxtune.config.compared_settings import differing, envs_text, learner_text, scoring_of
from jaxtune.config.references import wherever_it_is
from jaxtune.core.errors import ConfigError, StorageError, with_short_tracebacks
from jaxtune.core.text import brief, counted
from jaxtune.core.types import JsonObject
from jaxtune.report.commands import more_retrainings
from jaxtune.report.comparison_page import Plotted, comparison_page
from jaxtune.report.costs import all_steps, time_spent
from jaxtune.report.leaderboard import frame_text
from jaxtune.report.page import value_text
from jaxtune.results.over_tasks import OverTasks
from jaxtune.selection.estimates import Estimate, difference
from jaxtune.store import folder
from jaxtune.store.manifest import OPPONENTS_DIGEST
from jaxtune.store.run_data import RunData, experiment_of, objective_of, tasks_of, winners_estimate
from jaxtune.store.task_tables import score_curves

if TYPE_CHECKING:
    import pandas as pd

    from jaxtune.report.plots import StatisticsPlots

Run = str | os.PathLike[str] | RunData


class Comparison:
    """Two or more runs. Printing it gives the table, the verdict and the settings that differ.

    Attributes:
        table: a row for each run. Its `steps` and `seconds` count validation too. `validated` is
            the winner's mean on `seeds` new seeds, between `low` and `high` with 95% confidence.
            Only runs of one `group` are scored alike.
        settings: a row for each key in which the experiments differ, and a column for each run.
        verdict: sentences on who is ahead, and whether that is beyond noise.
        scores: the winners' fresh scores on each task, and their `normalised` values. This and the
            next three have rows only for runs with `tasks`. Intervals go from `low` to `high`.
        iqm: each run's interquartile mean, beside what its tuning cost.
        improvement: for each pair, the `probability` that the `run` beats the `other`.
        profiles: the `fraction` of each run's scores above each `threshold`.
    """

    table: "pd.DataFrame"
    settings: "pd.DataFrame"
    verdict: list[str]
    scores: "pd.DataFrame"
    iqm: "pd.DataFrame"
    improvement: "pd.DataFrame"
    profiles: "pd.DataFrame"

    def __init__(self, runs: Sequence[RunData]) -> None:
        import pandas as pd

        self._runs = dict(zip(_names_of([run.path for run in runs]), runs, strict=True))
        self._experiments = {name: experiment_of(run) for name, run in self._runs.items()}
        self._over_tasks: dict[str, OverTasks] = {}
        for group in self._groups:
            if self._experiments[group[0]]["tasks"]:
                self._over_tasks |= dict.fromkeys(
                    group, OverTasks({x: self._runs[x] for x in group})
                )
        self.table = pd.DataFrame(map(self._row, self._runs))
        self.settings = _differences({n: _settings_of(x) for n, x in self._experiments.items()})
        self.verdict = list(self._verdict())
        self._tabulate_the_statistics()

    def _tabulate_the_statistics(self) -> None:
        import pandas as pd

        scores, means, chances, profiles = [], [], [], []
        costs, ends = ["trials", "steps", "seconds"], ["low", "high"]
        for name, found in self._over_tasks.items():
            if name in found.scores:
                scores += [(name, *row) for row in found.scores[name].itertuples(index=False)]
            if name in found.means:
                cost = self.table.set_index("run").loc[[name], costs].itertuples(index=False)
                means.append((name, *found.means[name], found.seeds[name], *next(cost)))
                chances += [(name, other, *x) for other, x in found.chances[name].items()]
                profiles += [(name, *point) for point in zip(*found.profiles[name], strict=True)]
        self.scores = pd.DataFrame(scores, columns=["run", "task", "seed", "score", "normalised"])
        self.iqm = pd.DataFrame(means, columns=["run", "iqm", *ends, "seeds", *costs])
        self.improvement = pd.DataFrame(chances, columns=["run", "other", "probability", *ends])
        self.profiles = pd.DataFrame(profiles, columns=["run", "threshold", "fraction", *ends])

    def __repr__(self) -> str:
        parts = [frame_text(self._shown), *[frame_text(self.iqm)] * bool(len(self.iqm))]
        parts.append("\n".join(self.verdict))
        if len(self.settings):
            parts.append(frame_text(self.settings.reset_index()))
        return "\n\n".join(parts)

    def write(self, path: str | os.PathLike[str]) -> None:
        """Save it as a page with the runs' curves, which needs no network."""
        path = Path(path).expanduser()
        if path.suffix.lower() not in (".html", ".htm"):  # it might be one of a run's own files
            raise ConfigError(f"{path} is no page. Name a file that ends in .html.")
        groups = [{name: self._plotted(name) for name in group} for group in self._groups]
        tables = {
            "Runs": self._shown,
            "Interquartile means": self.iqm,
            "Probabilities of improvement": self.improvement,
            "Settings that differ": self.settings.reset_index(),
            "Where the winners differ": self._winners().reset_index(),
        }
        try:
            text = comparison_page(groups, self.verdict, tables)
            path.write_text(text, encoding="utf-8")
        except OSError as error:
            raise StorageError.writing(path, error) from error

    @property
    def plot(self) -> "StatisticsPlots":
        """For runs with `tasks`, the figures of those three, such as ``plot.iqm()``."""
        from jaxtune.report.plots import StatisticsPlots  # imports Plotly

        if len(self._groups) > 1:
            raise ConfigError("these runs are not all scored alike. Compare only those that are.")
        return StatisticsPlots({name: self._plotted(name) for name in self._runs})

    def _plotted(self, name: str) -> Plotted:
        run, found = self._runs[name], self._over_tasks.get(name)
        plotted = Plotted(run, run.metrics, self._estimate(name))
        if found:
            curves = score_curves(run.metrics, tasks_of(run), found.scales[name])
            statistics = found.means.get(name), found.chances.get(name), found.profiles.get(name)
            plotted = Plotted(run, curves, plotted.validated, *statistics)
        return plotted

    @cached_property
    def _groups(self) -> list[list[str]]:
        """The names of the runs that are scored alike."""
        groups: list[list[str]] = []
        for name in self._runs:
            alike = [group for group in groups if not self._scored_differently(name, group[0])]
            if alike:
                alike[0].append(name)
            else:
                groups.append([name])
        return groups

    def _scored_differently(self, one: str, other: str) -> list[str]:
        return differing(*(scoring_of(self._experiments[name]) for name in (one, other)))

    def _estimate(self, name: str) -> Estimate | None:
        first, found = winners_estimate(self._runs[name]), self._over_tasks.get(name)
        return found.on_the_common_scale(name, first) if first and found else first

    def _row(self, name: str) -> JsonObject:
        run, experiment, estimate = self._runs[name], self._experiments[name], self._estimate(name)
        summary, nan = run.summary, float("nan")
        validated: JsonObject = {"validated": nan, "low": nan, "high": nan, "seeds": 0}
        score, found = run.best.score if run.best else nan, self._over_tasks.get(name)
        score = found.tuning_score(name) if found else score
        if estimate:
            validated |= {"validated": estimate.mean, "seeds": estimate.seeds}
        if estimate and estimate.low is not None:
            validated |= {"low": estimate.low, "high": estimate.high}
        return {
            "run": name,
            "group": next(n for n, group in enumerate(self._groups, start=1) if name in group),
            "env": envs_text(experiment),
            "algo": learner_text(experiment),
            "trials": len(run.trials),
            "steps": all_steps(summary),
            "seconds": round(sum(time_spent(summary).values()), 1),
            "winner": run.best.trial if run.best else None,
            "score": score,
            **validated,
            **{name: x["mean"] for name, x in (run.best.metrics if run.best else {}).items()},
        }

    @property
    def _shown(self) -> "pd.DataFrame":
        return self.table if len(self._groups) > 1 else self.table.drop(columns="group")

    def _winners(self) -> "pd.DataFrame":
        configs = {
            name: {key: value_text(value) for key, value in run.best.hparams.items()}
            for name, run in self._runs.items()
            if run.best
        }
        return _differences(configs)

    def _verdict(self) -> Iterator[str]:
        first, *others = self._groups
        for group in others:
            keys = " and ".join(self._scored_differently(group[0], first[0]))
            yield (
                f"{', '.join(group)} cannot be compared with {', '.join(first)}: they are scored "
                f"differently, in {keys}."
            )
        for group in self._groups:
            if len(group) > 1:
                yield from self._who_is_ahead(group)
                yield from (
                    self._over_tasks[group[0]].verdict() if group[0] in self._over_tasks else ()
                )
                yield from self._changed_files(group)
        for name, run in self._runs.items():
            if run.summary["status"] != "finished" or run.summary["cut_short"]:
                yield f"{name} has not run to its end."

    def _who_is_ahead(self, group: list[str]) -> Iterator[str]:
        validated = {name: x for name in group if (x := self._estimate(name))}
        utility = objective_of(self._runs[group[0]]).utility
        feasible = [name for name, x in validated.items() if not x.violation]
        order = sorted(feasible, key=lambda name: -utility(validated[name].mean))
        for name in (x for x in group if (best := self._runs[x].best) and not best.feasible):
            yield f"The winner of {name} is not feasible, so its score does not count."
        # The leader is picked afterwards, so chance has as many tries as there are pairs.
        pairs = len(order) * (len(order) - 1) // 2
        for name in order[1:]:
            gap, margin = difference(validated[order[0]], validated[name], 0.05 / pairs)
            lead = _lead_text(order[0], name, utility(gap), margin)
            yield f"By the mean score, {lead}" if name in self._over_tasks else lead
        for name, estimate in validated.items():
            if estimate.lost:
                lost = counted(estimate.lost, "retraining")
                yield f"The mean of {name} leaves out {lost} that gave no score."
        for name in group:
            has_seeds = name in self._over_tasks and name in self._over_tasks[name].scores
            if name not in validated and not has_seeds:
                command = more_retrainings(self._runs[name])
                problem = f"{name} has no validated winner, so any difference may be luck."
                yield f"{problem} For one: {command}"

    def _changed_files(self, group: list[str]) -> Iterator[str]:
        scored_on = scoring_of(self._experiments[group[0]])["the environment that scores"]
        manifests = [folder.read_json(self._runs[name].path, folder.MANIFEST) for name in group]
        ids = (env["id"] for env in (scored_on if isinstance(scored_on, list) else [scored_on]))
        modules = (x.rpartition(":")[0].removesuffix(".py").rpartition(".")[2] for x in ids)
        if len({self._experiments[name]["train"] for name in group}) > 1:
            yield "Each training function gives its own scores. Check that they measure the same."
        if len({manifest["files"].get(OPPONENTS_DIGEST) for manifest in manifests}) > 1:
            yield "The opponent's run had another best agent each time, so they cannot be compared."
        for file in dict.fromkeys(f"{module}.py" for module in modules):
            if len({manifest["files"].get(file) for manifest in manifests}) > 1:
                doubt = "If its scoring did, they cannot be compared."
                yield f"{file} changed between these runs. {doubt}"


def _lead_text(leader: str, other: str, gap: float, margin: float | None) -> str:
    ahead = f"{leader} is ahead of {other} by {brief(gap)}"
    if not gap:
        return f"{leader} and {other} tie."
    if margin is None:
        return f"{ahead}, on too few seeds to tell that from noise."
    ahead += f" ± {brief(margin)}" if margin else ""
    return f"{ahead}, which is {'beyond' if gap > margin else 'within'} noise."


def _names_of(paths: list[Path]) -> list[str]:
    """As few of their last parts as tell the folders apart."""
    parts = [path.resolve().parts for path in paths]
    if len(set(parts)) < len(parts):
        raise ConfigError("a run is named twice. Name each folder once.")
    depth = next(
        n for n in range(1, max(map(len, parts)) + 1) if len({x[-n:] for x in parts}) == len(parts)
    )
    return [str(Path(*each[-depth:])) for each in parts]


def _settings_of(experiment: JsonObject, prefix: str = "") -> dict[str, str]:
    """Each setting as text, by its dotted key. A hyperparameter's form is one setting."""
    flat: dict[str, str] = {}
    for name, value in experiment.items():
        if not prefix and name in ("name", "run"):
            continue
        if name == "tasks" and not prefix and value:
            value = dict(enumerate(value))
        if isinstance(value, dict) and prefix != "hparams.":
            flat |= _settings_of(value, f"{prefix}{name}.")
        elif value is not None or prefix == "hparams.":
            flat[f"{prefix}{name}"] = _setting_text(name, value)
    return flat


def _setting_text(name: str, value: Any) -> str:
    if name == "warm_start":
        return ", ".join(Path(path).name for path in value)
    if name == "include":
        return counted(len(value), "trial")
    if isinstance(value, float):  # in full, as a small difference is one too
        return str(value)
    return brief(Path(value).name if name == "run" else wherever_it_is(value)).replace('"', "")


def _differences(columns: dict[str, dict[str, str]]) -> "pd.DataFrame":
    import pandas as pd

    frame = pd.DataFrame(columns, dtype=object).fillna("-").rename_axis("key")
    return frame[frame.nunique(axis=1) > 1]


@with_short_tracebacks
def compare(*runs: Run | Sequence[Run]) -> Comparison:
    """Put runs side by side. Each is a run folder or a Result; a list of those will do too."""
    given: list[Run] = []
    for each in runs:
        given += [each] if isinstance(each, str | os.PathLike | RunData) else each
    if len(given) < 2:
        raise ConfigError("there is nothing to compare. Name two or more run folders.")
    return Comparison(
        [x if isinstance(x, RunData) else RunData(Path(x).expanduser()) for x in given]
    )
