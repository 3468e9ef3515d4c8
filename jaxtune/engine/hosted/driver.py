"""The driver of Gymnasium and PettingZoo environments."""

from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial

import jax
import numpy as np

from jaxtune.core.arrays import select
from jaxtune.core.errors import ConfigError, RunError
from jaxtune.core.types import PyTree
from jaxtune.engine.driver import Driver
from jaxtune.engine.evaluate import FRAME_MS, EpisodeStats, EvalAgent, EvalPolicy, Frame
from jaxtune.engine.experience import Experience
from jaxtune.engine.hosted.episodes import rows_shape
from jaxtune.engine.hosted.evaluate import HostEvaluator, Predict
from jaxtune.engine.hosted.rollout import HostRollout
from jaxtune.engine.hosted.steps import (
    STARTED,
    STEPPED,
    HostSteps,
    RolloutState,
    episodes_at_once,
    evaluation_shapes,
    predict,
)
from jaxtune.engine.layout import Layout
from jaxtune.engine.member import Member
from jaxtune.engine.phase import Phase, Shared
from jaxtune.engine.population import Evaluator, Rollout
from jaxtune.engine.program import Program
from jaxtune.engine.shapes import bytes_of, joined
from jaxtune.engine.slots import Slots
from jaxtune.engine.steps import Steps
from jaxtune.engine.strategy import Strategy
from jaxtune.engine.update import Held, Updater
from jaxtune.envs.host.env import HostEnv
from jaxtune.envs.host.rows import StepBatch
from jaxtune.envs.host.vector import REPLAYING, VectorEnv
from jaxtune.envs.host.workers import Workers
from jaxtune.gpu.counting import Block, Count


class HostDriver(Driver):
    on_host, cheap_steps, free_steps, play_off_share = True, 50_000, 0, 0.06
    most_threads = free_members = 1  # the workers serve one population, copy by copy

    def __init__(self, env: HostEnv) -> None:
        self._env = env

    def check_processes(self, processes: int) -> None:
        if processes > 1:
            raise ConfigError(
                "a Python environment cannot span machines, unless it is compiled. Use one, or "
                "see what jaxtune check-env says of compiling it."
            )

    def steps(self, experience: Experience) -> Steps:
        return HostSteps(experience)

    def layout(
        self, steps: Steps, strategy: Strategy, devices: int, per_device: int, widest: int
    ) -> Layout:
        return strategy.layout_acting_together(steps, devices, per_device)

    def training_phases(self, steps: Steps, strategy: Strategy, layout: Layout) -> list[Phase]:
        assert isinstance(steps, HostSteps)
        updater, shapes = Updater(steps, strategy, layout), steps.shapes

        def act(shared: Shared, *by_member: PyTree) -> tuple[Member, PyTree]:
            return jax.vmap(steps.act)(*by_member)

        def update(
            shared: Shared, members: Member, replay: PyTree, *rest: PyTree
        ) -> tuple[Member, PyTree, RolloutState]:
            """Of the members that are `ready`. The device has a single group."""
            groups = updater.group.split((members, *rest))
            before, traced, state, ready = jax.tree.map(lambda x: x[0], groups)
            held = Held(state.buffers, replay)
            members, (held, _) = updater.update(before, traced, held, ready, shared.total_steps)
            after = select(ready, members, before), state._replace(buffers=held.buffers)
            members, state = updater.group.join(jax.tree.map(lambda x: x[None], after))
            return members, held.replay, state

        members, traced, ready = layout.by_slot(shapes.member, steps.workload.traced, np.False_)
        state, rows = layout.by_slot(steps.rollout_shapes, steps.first_obs_shape)
        replay = joined(shapes.replay, layout.slots)
        return [
            Phase("act", act, (members, traced, state, rows), donated=(1, 3)),
            Phase("update", update, (members, replay, traced, state, ready), donated=(1, 2, 4)),
        ]

    def rollout(self, program: Program, workers: Workers) -> Rollout:
        assert isinstance(program.steps, HostSteps)
        shape = program.layout.slots, program.workload.n_envs
        has_the_cores = program.strategy.leaves_the_cores
        envs = VectorEnv(workers, self._env, shape, resets=True, has_the_cores=has_the_cores)
        return HostRollout(self._env, envs, program.steps.rollout_shapes)

    def kept_bytes(self, buffers: int) -> int:
        return buffers

    def host_bytes(self, copies: int) -> int:
        env = self._env
        return copies * ((env.process_bytes or env.copy_bytes) + bytes_of(rows_shape(env, 1)))

    def kernels(self, program: Program) -> tuple[Block, int, Count | None]:
        return program.kernels("update"), 1, program.kernels("act").count.plus(Count(waits=1))

    def evaluation_phase(self, steps: Steps, strategy: Strategy, layout: Layout) -> Phase:
        policy, agent = steps.workload.eval_policy, EvalAgent.of(steps.shapes.member)
        shapes = layout.by_slot(agent, steps.workload.traced, *evaluation_shapes(policy, self._env))
        return Phase("predict", lambda shared, *by_member: predict(policy, *by_member), shapes)

    def evaluator(
        self, program: Program, workers: Workers, between_calls: Callable[[], None]
    ) -> Evaluator:
        return HostEvaluator(program.workload.eval_policy, self._env, program.layout.slots, workers)

    def evaluation_bytes(self, steps: Steps) -> tuple[int, int]:
        copies = episodes_at_once(self._env, steps.workload.scoring.episodes)
        return steps.shapes.acting_bytes, self.host_bytes(copies)

    def play(
        self, policy: EvalPolicy, agent: EvalAgent, strategy: Strategy, seed: int, workers: Workers
    ) -> EpisodeStats:
        streams, slots = np.array([[seed, 0, 0, 0, REPLAYING]]), Slots.for_one_member()
        evaluator = HostEvaluator(policy, self._env, 1, workers)
        stats, failures = evaluator.play(_for_one(policy, agent), slots, streams, np.ones(1, bool))
        if failures:
            raise RunError(f"the environment failed:\n{failures[0].rstrip()}")
        if not stats.agent_is_finite.all():
            raise RunError("the policy gave an action that is not finite. Run jaxtune check-env.")
        return stats

    def frames(self, policy: EvalPolicy, agent: EvalAgent, seed: int) -> Iterator[Frame]:
        """A copy plays in this process, so that its images need not travel."""
        source, choose = self._env, _for_one(policy, agent)
        shapes, like = evaluation_shapes(policy, source)
        state, rows = Slots.for_one_member().zeros(shapes), np.zeros((1, *like.shape), np.float32)
        setup, step = source.setup(1, False), StepBatch.of(rows)
        with closing(source.factory.make_to_draw()) as env:
            duration = 1000 / (getattr(env, "metadata", {}).get("render_fps") or 1000 / FRAME_MS)
            playing = setup.playing(env, rows[0, 0])
            playing.reset(seed)
            yield env.render(), duration
            for t in range(policy.scoring.max_steps):
                step.flag[:] = STEPPED if t else STARTED
                state, chosen, _ = choose(state, rows)
                actions = np.reshape(chosen, (1, setup.n_agents, *source.spaces.action.shape))
                playing.step(setup.for_copies(actions)[0], False)
                yield env.render(), duration
                if step.terminated.any() or step.truncated.any():
                    return


def _for_one(policy: EvalPolicy, agent: EvalAgent) -> Predict:
    return partial(jax.jit(partial(predict, policy)), agent.as_row(), {})
