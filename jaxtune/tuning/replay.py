"""Scoring a stored policy on new episodes, with the engine's own evaluation."""

import math
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxtune.config.schema import Experiment, parse_experiment
from jaxtune.config.source import Source, env_written_as
from jaxtune.engine import counter, host_evaluation
from jaxtune.engine.evaluation import Evaluator, Played, Player
from jaxtune.engine.lanes import Lanes
from jaxtune.envs.host.bank import REPLAYING
from jaxtune.envs.protocol import PyTree
from jaxtune.errors import ConfigError, RunError, under
from jaxtune.report.animation import write_gif
from jaxtune.report.text import brief, counted
from jaxtune.store import folder
from jaxtune.store.result import Result, pick_member, trained_member
from jaxtune.tuning import environments
from jaxtune.tuning.scoring import measured, scores_of

# Episodes are played in batches, so that memory does not grow with their number.
_AGENTS_AT_ONCE = 4096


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
    if gif and not hasattr(getattr(env, "original", None), "render"):
        raise ConfigError("--gif needs a JAX environment with a render method, such as Battle.")

    def evaluator_of(episodes: int) -> Evaluator:
        settings = experiment.eval.model_copy(update={"episodes": episodes})
        scoring = environments.scoring_on(env, experiment.model_copy(update={"eval": settings}))
        return Evaluator(trained.learner, trained.hp, scoring, None)

    # No member's stream starts from this key, so the episodes played no part in tuning.
    player = Player(jax.device_put(trained.agent), jax.random.key(experiment.seed), counter.zero())
    if env.on_host:
        played = _play_on_host(evaluator_of(episodes), player, experiment)
    else:
        at_once = min(episodes, max(_AGENTS_AT_ONCE // math.prod(env.agent_axis), 1))
        played = _play(evaluator_of(at_once), player, episodes)
    lines = _told(played, experiment, evaluator_of(1).scoring.max_steps)
    lines[0] = f"Trial {trial}, seed {seed}: {lines[0]}"
    if gif:
        frames = write_gif(gif, map(env.original.render, _states(evaluator_of(1), player)))
        lines.append(f"Drew one more episode, of {counted(frames - 1, 'step')}, in {gif}.")
    return "\n".join(lines)


def _environment(result: Result, other_env: str | None) -> tuple[Experiment, Any]:
    source = Source(result.path / folder.CONFIG)
    with source.locating_errors():
        experiment = parse_experiment(source.data)
        spec = experiment.eval.env or experiment.env
        if other_env is None:
            with under(*("eval", "env") if experiment.eval.env else ("env",)):
                return experiment, environments.env_from(environments.located(spec, source.folder))
    with under("--env"):
        spec = environments.laid_over(spec, env_written_as(other_env))
        env = environments.env_from(environments.located(spec, Path.cwd()))
    # A limit that only followed from the run's environment follows from this one.
    is_default = experiment.eval.max_steps == environments.episode_limit(
        result.summary["env_limit"]
    )
    settings = experiment.eval.model_copy(update={"max_steps": None} if is_default else {})
    return experiment.model_copy(update={"eval": settings}), env


def _as_row(tree: PyTree) -> PyTree:
    return jax.tree.map(lambda x: x[None], tree)


def _play(evaluator: Evaluator, player: Player, episodes: int) -> Played:
    block = Lanes(1, on_accelerator=jax.default_backend() != "cpu")

    @jax.jit
    def play(player: Player, params: PyTree) -> Played:
        return replace(evaluator, env_params=params).evaluate(
            block, _as_row(player), {}, jnp.ones(1, bool)
        )

    batches = [
        play(player._replace(steps=np.array([0, first], np.uint32)), evaluator.scoring.env.params)
        for first in range(0, episodes, evaluator.scoring.episodes)
    ]
    return jax.tree.map(lambda *parts: np.hstack(parts)[..., :episodes], *batches)


def _play_on_host(evaluator: Evaluator, player: Player, experiment: Experiment) -> Played:
    mind = host_evaluation.shapes_of(evaluator)[0]
    minds = jax.tree.map(lambda x: np.zeros((1, *x.shape), x.dtype), mind)
    respond = partial(jax.jit(partial(host_evaluation.respond, evaluator)), _as_row(player), {})
    with closing(environments.workers_for(experiment.run, evaluator.scoring.env)) as workers:
        episodes = host_evaluation.HostEpisodes(evaluator.scoring, 1, workers)
        streams = np.array([[experiment.seed, 0, 0, 0, REPLAYING]])
        played, failures = episodes.play(respond, minds, streams, np.ones(1, bool))
    if failures:
        raise RunError(f"the environment failed:\n{failures[0].rstrip()}")
    if not played.agent_is_finite.all():
        raise RunError("the policy gave an action that is not finite. Run jaxtune check-env.")
    return played


def _states(evaluator: Evaluator, player: Player) -> Any:
    """Those of one episode, as the environment's own, in NumPy."""
    env = evaluator.scoring.env
    player = player._replace(steps=np.array([1, 0], np.uint32))
    begin = jax.jit(
        lambda params, *arguments: replace(evaluator, env_params=params).begin(*arguments)
    )
    playing = begin(env.params, player, True)
    step = jax.jit(
        lambda params, *arguments: replace(evaluator, env_params=params).step(*arguments)
    )
    for t in range(evaluator.scoring.max_steps + 1):
        state = playing.episodes.state[0] if env.teams else playing.episodes.state
        yield jax.tree.map(lambda x: x[0], jax.device_get(state))
        if not playing.going[0]:
            return
        playing = step(env.params, player.agent, {}, playing, t)


def _told(played: Played, experiment: Experiment, max_steps: int) -> list[str]:
    settings = experiment.eval
    values, score = measured(played, settings), float(scores_of(played, settings)[0])
    spread = (
        f"{name} {brief(float(getattr(np, name)(values)))}"
        for name in ("mean", "std", "min", "max")
    )
    lines = [
        f"score {brief(score)} over {counted(values.size, 'new episode')}.",
        f"Episode {settings.metric}: {', '.join(spread)}.",
    ]
    if played.won is not None:
        team = (experiment.train_teams or [])[0]
        lines.append(
            f"Team {team} won {played.won.sum():,} of {values.size:,} against the "
            f"{settings.opponent} opponent."
        )
    if played.cut.any():
        lines.append(f"{played.cut.sum():,} were cut short at {max_steps:,} steps.")
    return lines
