"""Scoring a stored policy on new episodes, with the engine's own evaluation."""

import math
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from jaxtune.config.schema import EnvSpec, Experiment, OtherEnv, parse_experiment
from jaxtune.config.source import Source
from jaxtune.core.errors import ConfigError, RunError, under, warn
from jaxtune.core.text import brief, counted
from jaxtune.core.types import PyTree
from jaxtune.engine import counter, host_steps
from jaxtune.engine.evaluate import EpisodeStats, EvalAgent, EvalLoop
from jaxtune.engine.hosted.evaluate import HostEvaluator
from jaxtune.engine.lanes import Lanes
from jaxtune.engine.slots import Slots
from jaxtune.envs.host.factory import HostEnv
from jaxtune.envs.host.vector import REPLAYING
from jaxtune.envs.masks import no_legal_action
from jaxtune.envs.registry import AnyEnv, check_suits
from jaxtune.learners.protocol import takes_masks
from jaxtune.results.gif import compiled_frames, host_frames, write_gif
from jaxtune.results.policy import Trained
from jaxtune.results.scores import Scores
from jaxtune.selection.estimates import interval_of
from jaxtune.selection.objective import Objective
from jaxtune.store import folder
from jaxtune.store.run_data import RunData
from jaxtune.task import environments
from jaxtune.task.checks import Masking, env_for_policy
from jaxtune.task.environments import LACKS_A_MASK

# Episodes are played in batches, so that memory does not grow with their number.
_AGENTS_AT_ONCE = 4096


class Evaluation:
    """A `trained` member in the environment that scored its run, or in an `other`.

    `own` is that environment if this process still has it. Errors in the other name the `key`.
    """

    def __init__(
        self,
        result: RunData,
        trained: Trained,
        own: EnvSpec | None,
        other: OtherEnv | None,
        key: str,
    ) -> None:
        self._trained = trained
        self._experiment, self._env = _environment(result, own, other, key, trained)
        with under(key if other else "env"):
            check_suits(trained.spaces, trained.teams, self._env)
        if trained.spaces.rescaled:
            self._env = self._env.with_rescaled_actions()
        # No member's stream starts from this key, so the episodes played no part in tuning.
        stream = jax.random.key(self._experiment.seed)
        self._agent = EvalAgent(jax.device_put(trained.agent), stream, counter.zero())

    def _loop(self, episodes: int) -> EvalLoop:
        settings = self._experiment.eval.model_copy(update={"episodes": episodes})
        experiment = self._experiment.model_copy(update={"eval": settings})
        scoring = environments.scoring_on(self._env, experiment)
        return EvalLoop(self._trained.learner, self._trained.hp, scoring, None)

    def play(self, trial: int, seed: int, episodes: int) -> Scores:
        if isinstance(self._env, HostEnv):
            loop = self._loop(episodes)
            stats = _play_on_host(loop, self._agent, self._experiment)
        else:
            at_once = max(_AGENTS_AT_ONCE // math.prod(self._env.agent_axis), 1)
            loop = self._loop(min(episodes, at_once))
            stats = _play(loop, self._agent, episodes)
            if stats.stuck is not None and stats.stuck.any():
                raise RunError(no_legal_action(self._env.name))
        settings = self._experiment.eval
        objective = Objective(metric=settings.metric, aggregate=settings.aggregate)
        values = objective.values(stats)[0].astype(float)
        mean = float(values.mean())
        low, high = interval_of(values) if math.isfinite(mean) else (None, None)
        return Scores(
            trial=trial,
            seed=seed,
            metric=settings.metric,
            score=float(objective.scores(stats)[0]),
            mean=mean,
            low=low,
            high=high,
            cut=int(stats.cut.sum()),
            max_steps=loop.scoring.max_steps,
            won=None if stats.won is None else int(stats.won.sum()),
            values=values.tolist(),
            returns=stats.returns[0].tolist(),
            lengths=stats.lengths[0].tolist(),
        )

    def told(self, scores: Scores) -> list[str]:
        values, settings = np.array(scores.values), self._experiment.eval
        names = ("mean", "std", "min", "max")
        spread = (f"{name} {brief(float(getattr(np, name)(values)))}" for name in names)
        lines = [
            f"Trial {scores.trial}, seed {scores.seed}: score {brief(scores.score)} over "
            f"{counted(values.size, 'new episode')}.",
            f"Episode {scores.metric}: {', '.join(spread)}.",
        ]
        if scores.low is not None:
            lines.append(f"The mean's 95% interval is {brief(scores.low)} to {brief(scores.high)}.")
        if scores.won is not None:
            team = (self._experiment.train_teams or [])[0]
            lines.append(
                f"Team {team} won {scores.won:,} of {values.size:,} against the "
                f"{settings.opponent} opponent."
            )
        if scores.cut:
            lines.append(f"{scores.cut:,} were cut short at {scores.max_steps:,} steps.")
        return lines

    def draw(self, gif: Path) -> str:
        """Write one more episode to a file, and return a line that says so."""
        if self._env.on_host:
            drawn = host_frames(self._loop(1), self._agent, self._experiment.seed)
        else:
            drawn = compiled_frames(self._loop(1), self._agent)
        frames = write_gif(gif, drawn)
        return f"Drew one more episode, of {counted(frames - 1, 'step')}, in {gif}."


def _environment(
    result: RunData, own: EnvSpec | None, other: OtherEnv | None, key: str, trained: Trained
) -> tuple[Experiment, AnyEnv]:
    source = Source(result.path / folder.CONFIG)

    manifest = folder.read_json(result.path, folder.MANIFEST)

    def checked(spec: EnvSpec, start: Path) -> AnyEnv:
        """The run's own environment is never refused, and has the mask that it had."""
        spec = environments.located(spec, start)
        by_return = experiment.eval.metric == "return"
        # Not config.yaml's, where a run from before that key would get today's default.
        setting, sources = manifest["experiment"]["mask_actions"], manifest["mask_sources"]
        masking = Masking(setting and "auto", takes_masks(trained.learner), sources)
        env, found = env_for_policy(spec, by_return, experiment.run, not other, masking)
        lacks_a_mask = trained.spaces.masked and not env.spaces.masked
        if lacks_a_mask and other:
            raise ConfigError(LACKS_A_MASK)
        for text in found + [LACKS_A_MASK] * lacks_a_mask:
            warn(text)
        return env

    with source.locating_errors():
        experiment = parse_experiment(source.data)
        spec = own or experiment.eval.env or experiment.env
        if other is None:
            with under(*("eval", "env") if experiment.eval.env else ("env",)):
                return experiment, checked(spec, source.folder)
    with under(key):
        env = checked(environments.laid_over(spec, other), Path.cwd())
    # A limit that only followed from the run's environment follows from this one.
    default = environments.episode_limit(result.summary["env_limit"])
    is_default = experiment.eval.max_steps == default
    settings = experiment.eval.model_copy(update={"max_steps": None} if is_default else {})
    return experiment.model_copy(update={"eval": settings}), env


def _as_row(tree: PyTree) -> PyTree:
    return jax.tree.map(lambda x: x[None], tree)


def _play(loop: EvalLoop, eval_agent: EvalAgent, episodes: int) -> EpisodeStats:
    block = Lanes(1, on_accelerator=jax.default_backend() != "cpu")

    @jax.jit
    def play(eval_agent: EvalAgent, params: PyTree) -> EpisodeStats:
        return replace(loop, env_params=params).evaluate(
            block, _as_row(eval_agent), {}, jnp.ones(1, bool)
        )

    batches = [
        play(eval_agent._replace(steps=np.array([0, first], np.uint32)), loop.scoring.env.params)
        for first in range(0, episodes, loop.scoring.episodes)
    ]
    return jax.tree.map(lambda *parts: np.hstack(parts)[..., :episodes], *batches)


def _play_on_host(loop: EvalLoop, eval_agent: EvalAgent, experiment: Experiment) -> EpisodeStats:
    predict = partial(jax.jit(partial(host_steps.predict, loop)), _as_row(eval_agent), {})
    streams = np.array([[experiment.seed, 0, 0, 0, REPLAYING]])
    with closing(environments.workers_for(experiment.run, loop.scoring.env)) as workers:
        evaluator = HostEvaluator(loop, 1, workers)
        stats, failures = evaluator.play(predict, Slots.for_one_member(), streams, np.ones(1, bool))
    if failures:
        raise RunError(f"the environment failed:\n{failures[0].rstrip()}")
    if not stats.agent_is_finite.all():
        raise RunError("the policy gave an action that is not finite. Run jaxtune check-env.")
    return stats
