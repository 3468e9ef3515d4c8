"""The driver of JAX environments."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np

from jaxtune.core.errors import ConfigError, RunError
from jaxtune.core.types import PyTree
from jaxtune.engine.compiled.evaluate import CompiledEvaluator, EvalLoop
from jaxtune.engine.compiled.rollout import CompiledRollout
from jaxtune.engine.compiled.steps import CompiledSteps
from jaxtune.engine.compiled.training import CompiledTraining
from jaxtune.engine.driver import Driver
from jaxtune.engine.evaluate import FRAME_MS, EpisodeStats, EvalAgent, EvalPolicy, Frame
from jaxtune.engine.experience import Experience
from jaxtune.engine.layout import Layout
from jaxtune.engine.member import Traced
from jaxtune.engine.phase import Phase, Shared
from jaxtune.engine.population import Evaluator, Rollout
from jaxtune.engine.program import Program
from jaxtune.engine.shapes import measure
from jaxtune.engine.steps import Steps
from jaxtune.engine.strategy import Strategy
from jaxtune.envs.episodes import CompiledEnv
from jaxtune.envs.host.workers import Workers
from jaxtune.envs.masks import no_legal_action
from jaxtune.gpu.counting import Block, Count

# A stored agent's episodes are played in batches, so that memory does not grow with their number.
_AGENTS_AT_ONCE = 4096


class CompiledDriver(Driver):
    on_host, cheap_steps, free_steps, play_off_share = False, 2_000_000, 50_000, 0.02

    def __init__(self, env: CompiledEnv) -> None:
        self._env, self._rollout = env, CompiledRollout(env)

    def steps(self, experience: Experience) -> Steps:
        return CompiledSteps(experience, self._env)

    def training_phases(self, steps: Steps, strategy: Strategy, layout: Layout) -> list[Phase]:
        assert isinstance(steps, CompiledSteps)
        return CompiledTraining(steps, strategy, layout).phases()

    def rollout(self, program: Program, workers: Workers) -> Rollout:
        return self._rollout

    def kernels(self, program: Program) -> tuple[Block, int, Count | None]:
        over_updates = next(program.kernels("train").waiting())
        return over_updates, program.strategy.updates_per_loop(program.steps), None

    def evaluation_phase(self, steps: Steps, strategy: Strategy, layout: Layout) -> Phase:
        def evaluate(shared: Shared, *by_member: PyTree) -> EpisodeStats:
            params = shared.env_params if shared.eval_params is None else shared.eval_params
            loop = EvalLoop(steps.workload.eval_policy, self._env, params)
            return loop.evaluate(strategy, layout.eval_width, *by_member)

        shapes = EvalAgent.of(steps.shapes.member), steps.workload.traced, np.bool_(False)
        return Phase("evaluate", evaluate, layout.by_slot(*shapes))

    def evaluator(
        self, program: Program, workers: Workers, between_calls: Callable[[], None]
    ) -> Evaluator:
        return CompiledEvaluator(self._env, program.pacer(), between_calls)

    def evaluation_bytes(self, steps: Steps) -> tuple[int, int]:
        def first_step(agent: EvalAgent, traced: Traced, params: PyTree) -> PyTree:
            loop = EvalLoop(steps.workload.eval_policy, self._env, params)
            playing = jax.tree.map(jnp.asarray, loop.begin(agent, traced, jnp.bool_(True)))
            return loop.step(agent.agent, traced, playing, jnp.int32(0))

        agent = EvalAgent.of(steps.shapes.member)
        return measure(first_step, agent, steps.workload.traced, self._env.params)[1], 0

    def play(
        self, policy: EvalPolicy, agent: EvalAgent, strategy: Strategy, seed: int, workers: Workers
    ) -> EpisodeStats:
        env, episodes = self._env, policy.scoring.episodes
        at_once = min(episodes, max(_AGENTS_AT_ONCE // math.prod(env.agent_axis), 1))
        policy = replace(policy, scoring=replace(policy.scoring, episodes=at_once))

        @jax.jit
        def play(agent: EvalAgent, params: PyTree) -> EpisodeStats:
            loop = EvalLoop(policy, env, params)
            return loop.evaluate(strategy, 1, agent.as_row(), {}, jnp.ones(1, bool))

        batches = [
            play(agent._replace(steps=np.array([0, first], np.uint32)), env.params)
            for first in range(0, episodes, at_once)
        ]
        stats = jax.tree.map(lambda *parts: np.hstack(parts)[..., :episodes], *batches)
        if stats.stuck is not None and stats.stuck.any():
            raise RunError(no_legal_action(env.name))
        return stats

    def frames(self, policy: EvalPolicy, agent: EvalAgent, seed: int) -> Iterator[Frame]:
        env = self._env
        if not (render := getattr(env.original, "render", None)):
            raise ConfigError(
                "--gif needs an environment with a render method, such as Battle or a Gymnasium "
                "one. For a task that Gymnasium has too, add --env gymnasium:<id>."
            )
        begin = jax.jit(lambda params, *rest: EvalLoop(policy, env, params).begin(*rest))
        step = jax.jit(lambda params, *rest: EvalLoop(policy, env, params).step(*rest))
        playing = begin(env.params, agent._replace(steps=np.array([1, 0], np.uint32)), {}, True)
        for t in range(policy.scoring.max_steps + 1):
            state = playing.episodes.state[0] if env.teams else playing.episodes.state
            yield render(jax.tree.map(lambda x: x[0], jax.device_get(state))), FRAME_MS
            if not playing.going[0]:
                return
            playing = step(env.params, agent.agent, {}, playing, t)
