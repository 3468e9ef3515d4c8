"""Scoring a stored policy on new episodes, with the engine's own evaluation."""

from contextlib import closing
from pathlib import Path

import jax
import numpy as np

from jaxtune.config.compared_settings import opponent_text
from jaxtune.config.schema import EnvSpec, Experiment, OtherEnv, parse_experiment
from jaxtune.config.source import Source
from jaxtune.config.writing import objects_in
from jaxtune.core.data_files import DataFiles, texts_and_objects
from jaxtune.core.errors import ConfigError, under, warn
from jaxtune.core.text import brief, counted
from jaxtune.engine import counter
from jaxtune.engine.blueprint import driver_for, strategy_for
from jaxtune.engine.evaluate import EvalAgent, EvalPolicy
from jaxtune.envs.base import Environment
from jaxtune.envs.registry import check_suits
from jaxtune.learners.protocol import takes_masks
from jaxtune.report.feasibility import metric_lines
from jaxtune.results.gif import write_gif
from jaxtune.results.opponent import saved_opponent
from jaxtune.results.policy import Trained
from jaxtune.results.scores import Scores
from jaxtune.selection.estimates import interval_of, measured
from jaxtune.store import folder, upgrades
from jaxtune.store.agents import AgentId
from jaxtune.store.manifest import Manifest
from jaxtune.store.run_data import RunData, tasks_of
from jaxtune.task import environments
from jaxtune.task.checks import Masking, env_for_policy
from jaxtune.task.env_specs import laid_over, located, scored_on
from jaxtune.task.environments import LACKS_A_MASK
from jaxtune.task.task_groups import on_task


class Evaluation:
    """A `trained` agent in the environment that scored it, or in an `other`.

    `own` is the run's experiment if this process still has it. Errors in the other name the `key`.
    """

    def __init__(
        self,
        result: RunData,
        agent: AgentId,
        trained: Trained,
        own: Experiment | None,
        other: OtherEnv | None,
        key: str,
    ) -> None:
        self._result, self._id, self._trained = result, agent, trained
        self._task = tasks_of(result).name_of(agent.task)
        self._experiment, self._env = _environment(result, agent.task, own, other, key, trained)
        with under(key if other else "env"):
            check_suits(trained.spaces, trained.teams, self._env)
        if other:
            environments.check_metrics(self._env, self._experiment)
        if self._task:  # a run with tasks leaves these to each environment
            self._experiment = environments.with_teams(self._experiment, self._env)
        if trained.spaces.rescaled:
            self._env = self._env.with_rescaled_actions()
        objects = objects_in(own) if own else {}
        self._opponent = saved_opponent(self._experiment.eval, [result.path], objects)
        # No member's stream starts from this key, so the episodes played no part in tuning.
        stream = jax.random.key(self._experiment.seed)
        self._agent = EvalAgent(jax.device_put(trained.agent), stream, counter.zero())

    def _policy(self, episodes: int, max_steps: int | None = None) -> EvalPolicy:
        limit = max_steps or self._experiment.eval.max_steps
        settings = self._experiment.eval.model_copy(
            update={"episodes": episodes, "max_steps": limit}
        )
        experiment = self._experiment.model_copy(update={"eval": settings})
        scoring = environments.scoring_on(self._env, experiment, self._opponent)
        return EvalPolicy(self._trained.learner, self._trained.hp, scoring)

    def play(self, episodes: int, max_steps: int | None = None) -> Scores:
        policy, experiment = self._policy(episodes, max_steps), self._experiment
        driver = driver_for(policy.scoring.env)
        strategy = strategy_for(jax.local_devices()[0], plan="auto", kernels="xla")
        with closing(environments.workers_for(experiment.run, policy.scoring.env)) as workers:
            stats = driver.play(policy, self._agent, strategy, experiment.seed, workers)
        limit, cut = policy.scoring.max_steps, int(stats.cut.sum())
        if cut and not max_steps and limit == environments.episode_limit(None):
            warn(
                f"{counted(cut, 'episode')} did not end, and got cut at {limit:,} steps. To score "
                "more of an episode, give max_steps, or --max-steps."
            )
        settings = self._experiment.eval
        objective = environments.objective_for(settings)
        values = objective.values(stats)[0]
        recorded = {name: objective.values(stats, name)[0] for name in objective.record}
        mean, (low, high) = float(values.mean()), _interval(values)
        self._measured = {
            name: measured(x[:, None], objective.bound_on(name))._asdict()
            for name, x in recorded.items()
        }
        return Scores(
            trial=self._id.trial,
            seed=self._id.seed,
            task=self._task,
            metrics={name: float(x.mean()) for name, x in recorded.items()},
            intervals={name: _interval(x) for name, x in recorded.items()},
            metric=settings.metric,
            score=float(objective.scores(stats)[0]),
            mean=mean,
            low=low,
            high=high,
            cut=cut,
            max_steps=limit,
            won=None if stats.won is None else int(stats.won.sum()),
            values=values.tolist(),
            returns=stats.returns[0].tolist(),
            lengths=stats.lengths[0].tolist(),
        )

    def told(self, scores: Scores) -> list[str]:
        """Of those that `play` has just given."""
        values, settings = np.array(scores.values), self._experiment.eval
        names = ("mean", "std", "min", "max")
        spread = (f"{name} {brief(float(getattr(np, name)(values)))}" for name in names)
        task = f" on {brief(scores.task)}" if scores.task else ""
        earlier = f", as it was at step {self._id.step:,}" if self._id.step else ""
        who = f"Trial {scores.trial}{task}, seed {scores.seed}{earlier}"
        lines = [
            f"{who}: score {brief(scores.score)} over {counted(values.size, 'new episode')}.",
            f"Episode {scores.metric}: {', '.join(spread)}.",
        ]
        if scores.low is not None:
            lines.append(f"The mean's 95% interval is {brief(scores.low)} to {brief(scores.high)}.")
        lines += metric_lines(self._result, self._measured, "Its mean")
        if scores.won is not None:
            team = (self._experiment.train_teams or [])[0]
            lines.append(
                f"Team {team} won {scores.won:,} of {values.size:,} against "
                f"{opponent_text(str(settings.opponent))}."
            )
        if scores.cut:
            lines.append(f"{scores.cut:,} were cut short at {scores.max_steps:,} steps.")
        return lines

    def draw(self, gif: Path) -> str:
        """Write one more episode to a file, and return a line that says so."""
        policy = self._policy(1)
        drawn = driver_for(policy.scoring.env).frames(policy, self._agent, self._experiment.seed)
        frames = write_gif(gif, drawn)
        return f"Drew one more episode, of {counted(frames - 1, 'step')}, in {gif}."


def _interval(values: np.ndarray) -> tuple[float | None, float | None]:
    return interval_of(values) if np.isfinite(values).all() else (None, None)


def _warn_of_other_data(spec: EnvSpec, place: str, manifest: Manifest) -> None:
    """A file may have been edited since the run, and a relative path may now mean another."""
    arguments = texts_and_objects({"kwargs": spec.kwargs, "params": spec.params}, (place,))
    named = {".".join(key): x for key, x in arguments if isinstance(x, str)}
    stored = manifest["task"]["data"] if manifest["task"] else {}
    for name in DataFiles(named).changes_since(stored):
        warn(f"{name} is not as it was in the run, so this score is on other data.")


def _environment(
    result: RunData,
    task: int,
    own: Experiment | None,
    other: OtherEnv | None,
    key: str,
    trained: Trained,
) -> tuple[Experiment, Environment]:
    source = Source(result.path / folder.CONFIG)
    manifest = folder.read_manifest(result.path)

    def checked(spec: EnvSpec, start: Path) -> Environment:
        """The run's own environment is never refused, and has the mask that it had."""
        spec = located(spec, start)
        by_return = experiment.eval.metric == "return"
        # Not config.yaml's, where a run from before that key would get today's default.
        setting = manifest["experiment"]["mask_actions"]
        sources = upgrades.conventions_of(manifest).mask_sources
        masking = Masking(setting and "auto", takes_masks(trained.learner), sources)
        env, found = env_for_policy(spec, by_return, experiment.run, not other, masking)
        lacks_a_mask = trained.spaces.masked and not env.spaces.masked
        if lacks_a_mask and other:
            raise ConfigError(LACKS_A_MASK)
        for text in found + [LACKS_A_MASK] * lacks_a_mask:
            warn(text)
        return env

    with source.locating_errors():
        whole = parse_experiment(source.data)
        experiment = whole.on_each_task()[task]
        spec = scored_on((own or whole).on_each_task()[task])
        if other is None:
            scored_by = "eval.env" if experiment.eval.env else "env"
            place = f"tasks.{task}.{scored_by}" if whole.tasks else scored_by
            _warn_of_other_data(spec, place, manifest)
            with on_task(whole, task), under(*scored_by.split(".")):
                return experiment, checked(spec, source.folder)
    with under(key):
        env = checked(laid_over(spec, other), Path.cwd())
    # A limit that only followed from the run's environment follows from this one.
    default = environments.episode_limit(result.summary["env_limit"])
    is_default = experiment.eval.max_steps == default
    settings = experiment.eval.model_copy(update={"max_steps": None} if is_default else {})
    return experiment.model_copy(update={"eval": settings}), env
