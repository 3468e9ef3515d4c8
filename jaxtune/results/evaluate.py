"""Scoring a stored policy on new episodes, with the engine's own evaluation."""

import math
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from PIL import Image

from jaxtune.config.schema import EnvSpec, Experiment, parse_experiment
from jaxtune.config.source import Source, env_written_as
from jaxtune.core.errors import ConfigError, RunError, under, users_code, warn
from jaxtune.core.text import brief, counted
from jaxtune.core.types import PyTree
from jaxtune.engine import counter, environments, host_steps
from jaxtune.engine.env_checks import check_before_training
from jaxtune.engine.evaluate import EpisodeStats, EvalAgent, EvalLoop
from jaxtune.engine.host_evaluate import HostEvaluator
from jaxtune.engine.lanes import Lanes
from jaxtune.engine.scoring import measured, scores_of
from jaxtune.engine.slots import Slots
from jaxtune.envs.host.vector import REPLAYING
from jaxtune.envs.registry import AnyEnv
from jaxtune.results.result import Result, trained_member
from jaxtune.results.run_data import pick_member
from jaxtune.store import folder

# Episodes are played in batches, so that memory does not grow with their number.
_AGENTS_AT_ONCE = 4096
_FRAME_MS = 80


def evaluate_member(
    result: Result,
    trial: int | None,
    seed: int | None,
    episodes: int,
    other_env: str | None = None,
    gif: Path | None = None,
) -> str:
    trial, seed = pick_member(result, trial, seed)
    experiment, env = _environment(result, other_env)
    trained = trained_member(result, trial, seed)
    with under("--env" if other_env else "env"):
        environments.check_suits(trained.spaces, trained.teams, env)
    render = getattr(getattr(env, "original", None), "render", None)
    if gif and not render:
        raise ConfigError("--gif needs a JAX environment with a render method, such as Battle.")

    def loop_for(episodes: int) -> EvalLoop:
        settings = experiment.eval.model_copy(update={"episodes": episodes})
        scoring = environments.scoring_on(env, experiment.model_copy(update={"eval": settings}))
        return EvalLoop(trained.learner, trained.hp, scoring, None)

    # No member's stream starts from this key, so the episodes played no part in tuning.
    key = jax.random.key(experiment.seed)
    eval_agent = EvalAgent(jax.device_put(trained.agent), key, counter.zero())
    if env.on_host:
        stats = _play_on_host(loop_for(episodes), eval_agent, experiment)
    else:
        at_once = min(episodes, max(_AGENTS_AT_ONCE // math.prod(env.agent_axis), 1))
        stats = _play(loop_for(at_once), eval_agent, episodes)
    lines = _told(stats, experiment, loop_for(1).scoring.max_steps)
    lines[0] = f"Trial {trial}, seed {seed}: {lines[0]}"
    if gif and render:
        frames = _write_gif(gif, map(render, _states(loop_for(1), eval_agent)))
        lines.append(f"Drew one more episode, of {counted(frames - 1, 'step')}, in {gif}.")
    return "\n".join(lines)


def _environment(result: Result, other_env: str | None) -> tuple[Experiment, AnyEnv]:
    source = Source(result.path / folder.CONFIG)

    def checked(spec: EnvSpec, start: Path) -> AnyEnv:
        env = environments.env_from(spec := environments.located(spec, start))
        by_return = experiment.eval.metric == "return"
        if env.on_host:  # whose copies may need a process each
            for text in check_before_training(
                env, spec, by_return, experiment.run, is_resumed=True
            ):
                warn(text)
        return env

    with source.locating_errors():
        experiment = parse_experiment(source.data)
        spec = experiment.eval.env or experiment.env
        if other_env is None:
            with under(*("eval", "env") if experiment.eval.env else ("env",)):
                return experiment, checked(spec, source.folder)
    with under("--env"):
        env = checked(environments.laid_over(spec, env_written_as(other_env)), Path.cwd())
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


def _states(loop: EvalLoop, eval_agent: EvalAgent) -> Iterator[PyTree]:
    """The environment's own states through one episode, in NumPy."""
    env = loop.scoring.env
    eval_agent = eval_agent._replace(steps=np.array([1, 0], np.uint32))
    begin = jax.jit(lambda params, *arguments: replace(loop, env_params=params).begin(*arguments))
    playing = begin(env.params, eval_agent, True)
    step = jax.jit(lambda params, *arguments: replace(loop, env_params=params).step(*arguments))
    for t in range(loop.scoring.max_steps + 1):
        state = playing.episodes.state[0] if env.teams else playing.episodes.state
        yield jax.tree.map(lambda x: x[0], jax.device_get(state))
        if not playing.going[0]:
            return
        playing = step(env.params, eval_agent.agent, {}, playing, t)


def _told(stats: EpisodeStats, experiment: Experiment, max_steps: int) -> list[str]:
    settings = experiment.eval
    values, score = measured(stats, settings), float(scores_of(stats, settings)[0])
    spread = (
        f"{name} {brief(float(getattr(np, name)(values)))}"
        for name in ("mean", "std", "min", "max")
    )
    lines = [
        f"score {brief(score)} over {counted(values.size, 'new episode')}.",
        f"Episode {settings.metric}: {', '.join(spread)}.",
    ]
    if stats.won is not None:
        team = (experiment.train_teams or [])[0]
        lines.append(
            f"Team {team} won {stats.won.sum():,} of {values.size:,} against the "
            f"{settings.opponent} opponent."
        )
    if stats.cut.any():
        lines.append(f"{stats.cut.sum():,} were cut short at {max_steps:,} steps.")
    return lines


def _write_gif(path: Path, images: Iterable[np.ndarray]) -> int:
    """Save uint8 [height, width, 3] images as a looping GIF, and return their number."""
    with users_code("the environment's render"):
        frames = [Image.fromarray(np.asarray(image, np.uint8)).quantize() for image in images]
    first, rest = frames[0], frames[1:]
    try:
        first.save(path, "GIF", save_all=True, append_images=rest, duration=_FRAME_MS, loop=0)
    except OSError as error:
        raise ConfigError(f"cannot write {path}: {error.strerror}. Name another file.") from None
    return len(frames)
