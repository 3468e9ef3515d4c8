"""The checks of a Gymnasium or PettingZoo environment."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from jaxtune.core.parsing import size_text
from jaxtune.envs.checks.findings import SAME_EPISODES, Finding, Sample, findings_in, steps_to_play
from jaxtune.envs.host.env import HostEnv
from jaxtune.envs.host.generators import keeping_generators, repeatable_generators
from jaxtune.envs.host.mask_reader import MasksSeen
from jaxtune.envs.host.probe import Play, Prober, Solo, run_in_worker
from jaxtune.envs.host.workers import Lost, Worker, Workers
from jaxtune.envs.packing import are_bytes

_WITNESSES = 4  # further workers, which must all agree before a difference is held against a script
_SMALL_COPY = 200_000  # bytes, which cannot be told from what Python keeps in reserve


class HostChecks:
    """Plays in worker processes, which survive a crash or a hang, for `seconds` a play at most.

    It notes in `env` what a copy takes in memory, whether it remembers its episodes, and which
    observations are really bytes.

    Attributes:
        disturbs: whether copies in one process disturb one another; None if that cannot be told.
        memory: the bytes of a process that holds one copy.
        seconds_a_step: of one copy, with the checks of what it gives.
        masks: what showed of its action masks.
        errand_answers: what the `errand` gave in two new workers, or Lost.
    """

    def __init__(
        self,
        env: HostEnv,
        timeout: float,
        seconds: float,
        most_steps: int,
        obeys_masks: bool,
        rival_arguments: Mapping[str, object] | None = None,
        errand: Callable[..., object] | None = None,
    ) -> None:
        """`rival_arguments` are some that a member may have, which must not disturb other copies.

        Workers take long to start. So a caller that needs new ones sends its `errand` with these.
        """
        self._env, self._timeout, self._errand = env, timeout, errand
        steps = min(steps_to_play(env.max_steps), most_steps)
        self._prober = Prober.at_random(
            env.pickled, env.spaces, env.agent_spaces, steps, seconds, obeys_masks, rival_arguments
        )
        self.masks = MasksSeen()
        self.disturbs: bool | None = False
        self.memory, self.seconds_a_step = 0, 0.0
        self.errand_answers: list[Any] = []

    def findings(self) -> Iterator[Finding]:
        env = self._env
        yield from _normalisers(env)
        with closing(Workers(3, self._timeout)) as workers:
            if self._errand:  # not in the first, whose memory is measured
                self.errand_answers = _answers(workers[1:], [self._errand] * 2)
            solo, in_company, size = self._played_in(workers, "solo", "in_company", "copy_bytes")
        if not isinstance(solo, Solo):
            # A sweep goes on after a crash or a hang, which may be rare and costs one member.
            yield Finding("FAIL", "playing", str(solo).rstrip(), is_mild=isinstance(solo, Lost))
            if isinstance(solo, Lost):
                (started,) = self._in_new_workers("only_reset")
                self.masks = started.masks if isinstance(started, Play) else self.masks
            return
        self.masks = solo.first.masks
        if solo.first.error:
            may_be_rare = bool(solo.first.steps) and not solo.first.breaks_the_interface
            steps = f"after {len(solo.first.steps):,} random steps"
            yield Finding("FAIL", "playing", f"{steps}: {solo.first.error.rstrip()}", may_be_rare)
            if not solo.first.steps:
                return
        self.memory, self.seconds_a_step = solo.memory, solo.seconds_a_step
        if isinstance(size, int) and size >= _SMALL_COPY:
            env.copy_bytes = round(size, 1 - int(math.log10(size)))  # so that plans mostly repeat
            yield Finding("ok", "memory", f"each copy takes about {size_text(env.copy_bytes)}")
        yield self._company(solo.first, in_company)
        if self.disturbs is not None:
            env.remembers_episodes = not solo.repeats and not solo.has_own_generator
            yield from _seeding(solo, env)
            yield from self._as_in_this_process(solo.first)
        sample = _sample(solo.first)
        yield from findings_in(self._prober.spaces, env.max_steps, sample)
        if not env.agent_spaces:
            given = map(are_bytes, sample.obs)
            env.spaces = env.spaces.with_bytes([*map(min, env.spaces.are_bytes, given)])
        yield Finding("ok", "speed", f"about {1 / solo.seconds_a_step:,.0f} checked steps a second")

    def _in_new_workers(self, *methods: str) -> list[Any]:
        with closing(Workers(len(methods), self._timeout)) as workers:
            return self._played_in(workers, *methods)

    def _played_in(self, workers: list[Worker], *methods: str) -> list[Any]:
        return _answers(workers, [partial(run_in_worker, self._prober, x) for x in methods])

    def _company(self, alone: Play, in_company: object) -> Finding:
        if isinstance(in_company, Play) and alone.agrees_with(in_company):
            return Finding("ok", "copies", "those in one process leave each other alone")
        (again,) = self._in_new_workers("alone")
        raises = not isinstance(in_company, Play) or (in_company.error and not alone.error)
        if raises or (isinstance(again, Play) and alone.agrees_with(again)):
            self.disturbs = True
            problem = "those in one process disturb one another, as when they share a simulator."
            cost = f"So each gets a process of its own, of about {size_text(self.memory)}."
            return Finding("warn", "copies", f"{problem} {cost}")
        self.disturbs = None
        problem = (
            "equal seeds and actions give different episodes, so runs will not repeat, and nothing "
            "shows whether copies in one process disturb one another."
        )
        mend = "If they share a simulator, set run.process_per_env: true, and otherwise false."
        return Finding("warn", "copies", f"{problem} {mend}")

    def _as_in_this_process(self, in_worker: Play) -> Iterator[Finding]:
        # No further than a worker has come unharmed.
        prober = replace(self._prober, actions=self._prober.actions[: len(in_worker.steps)])
        differs = False
        with keeping_generators(), repeatable_generators(), suppress(Exception):
            here = prober.alone()
            differs = (
                not here.error
                and not in_worker.is_close_to(here)
                and here.agrees_with(prober.alone())
            )
        if not differs:
            return
        # Any two processes may differ, as in the order of a set of strings.
        others = self._in_new_workers(*["alone"] * _WITNESSES)
        if all(isinstance(other, Play) and in_worker.agrees_with(other) for other in others):
            problem = (
                "it plays differently in a worker process than in this one, so another task would "
                "be tuned. A worker imports modules afresh, and does not see what a script has "
                "changed in them."
            )
            mend = "Pass such settings in kwargs, or in environment variables."
            yield Finding("FAIL", "workers", f"{problem} {mend}")


def _answers(workers: list[Worker], calls: list[Callable[..., object]]) -> list[Any]:
    """Each worker makes its call, all at once. One that crashes or hangs gives Lost."""
    for worker, call in zip(workers, calls, strict=True):
        worker.call(call)
    answers: list[object] = []
    for worker in workers:
        try:
            answers.append(worker.receive())
        except Lost as lost:
            answers.append(lost)
    return answers


def _sample(play: Play) -> Sample:
    parts = [np.stack(part) for part in zip(*play.observations, strict=True)]
    reward, terminated, truncated = (np.array(x)[None] for x in zip(*play.steps, strict=True))
    return Sample(parts, reward, terminated, truncated)


def _normalisers(env: HostEnv) -> Iterator[Finding]:
    for wrapper in env.reward_normalisers:
        problem = f"{wrapper} rescales the rewards as it goes, so scores would not be returns."
        yield Finding("FAIL", "rewards", f"{problem} Remove it, and set hparams.norm_reward: true.")
    for wrapper in env.observation_normalisers:
        problem = (
            f"{wrapper} rescales them by statistics that each copy keeps for itself, and that the "
            "saved policy would lack."
        )
        mend = "Remove it, and set hparams.norm_obs: true."
        yield Finding("FAIL", "observations", f"{problem} {mend}")


def _seeding(solo: Solo, env: HostEnv) -> Iterator[Finding]:
    if solo.ignores_seed and solo.has_own_generator:
        mend = "Call super().reset(seed=seed), and draw only from self.np_random."
        # One that repeats a single episode may be a fixed level, whose scores are right.
        yield Finding("warn" if solo.repeats else "FAIL", "seeding", f"{SAME_EPISODES} {mend}")
    elif solo.repeats:
        text = (
            "every seed gives the same episodes" if solo.ignores_seed else "seeds set the episodes"
        )
        yield Finding("ok", "seeding", text)
    elif solo.has_own_generator:
        problem = "it draws from a generator that the seed does not set, so runs may not repeat."
        yield Finding("warn", "seeding", f"{problem} Draw only from self.np_random.", is_mild=True)
    elif not env.reward_normalisers and not env.observation_normalisers:
        text = (
            "the same seed and actions give another episode the second time, so something outlasts "
            "reset. Each score is therefore of a new copy's first eval.episodes episodes, unless "
            "copies have processes of their own. If reset takes the next part of some data, set "
            "that to the number of parts. If it is a generator, draw from self.np_random. If it is "
            "running statistics, scores are not raw: remove them, and set hparams.norm_obs or "
            "hparams.norm_reward."
        )
        yield Finding("warn", "seeding", text)
