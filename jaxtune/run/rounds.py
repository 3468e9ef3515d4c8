"""A scheduler's rounds for one cohort, in which each seed is a population of its own."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxtune.config.values import Choice, nearest_in
from jaxtune.engine import backend, distributed
from jaxtune.run.prepare.study import Study
from jaxtune.run.shift import Squad
from jaxtune.run.state import RunState
from jaxtune.search.protocol import Decision, Values
from jaxtune.search.schedulers import build_scheduler

# In place of a trial's number in the random stream, so that no member shares it.
_SCHEDULER_STREAM = 2**32 - 1


class Rounds:
    """The scheduler's state, with a row for each seed, is kept in the squad."""

    def __init__(self, study: Study, ledger: RunState, squad: Squad) -> None:
        self._space, self._ledger, self._squad = study.space, ledger, squad
        self._experiment = experiment = study.experiment
        self._mutated = experiment.pbt.mutate
        self._scheduler = build_scheduler(experiment.pbt, study.space)
        # Rows of the squad, as [seeds, trials].
        self._rows = np.arange(len(squad.members)).reshape(-1, experiment.seeds).T
        one = jax.device_get(self._scheduler.init(self._rows.shape[1]))
        squad.scheduler_state = jax.tree.map(lambda x: np.stack([x] * experiment.seeds), one)
        options = backend.gpu_options(jax.default_backend(), experiment.run.deterministic)
        # PB2's variances are differences that nearly cancel, which TF32 would leave as noise.
        with jax.default_matmul_precision("highest"):
            self._decide = jax.jit(self._for_every_seed).lower(*self._arguments()).compile(options)

    def _for_every_seed(
        self, state: Any, stream: jax.Array, scores: jax.Array, values: Values
    ) -> tuple[Any, Decision]:
        key = jax.random.wrap_key_data(stream[:2], impl="threefry2x32")
        key = jax.random.fold_in(jax.random.fold_in(key, stream[2]), stream[3])

        def decide(population: Any) -> tuple[Any, Decision]:
            seed, state, scores, values = population
            return self._scheduler.decide(state, jax.random.fold_in(key, seed), scores, values)

        return jax.lax.map(decide, (jnp.arange(len(scores)), state, scores, values))

    def _arguments(self) -> tuple[Any, ...]:
        experiment, squad = self._experiment, self._squad
        first_trial = squad.members[0] // experiment.seeds
        nth = self._ledger.rounds_held
        stream = np.array([experiment.seed, _SCHEDULER_STREAM, first_trial, nth], np.uint32)
        scores = self._ledger.score[squad.members] * experiment.eval.sign
        in_force = squad.timetable.values_at(self._ledger.set_at[squad.members])
        values = {
            name: in_force[name][self._rows].astype(self._space.declared[name].dtype)
            for name in self._mutated
        }
        return squad.scheduler_state, stream, scores[self._rows].astype(np.float32), values

    def hold(self) -> None:
        """Exploit and explore."""
        self._squad.scheduler_state, decision = distributed.leads(
            jax.device_get(self._decide(*self._arguments()))
        )
        members, donor_rows = self._squad.members, np.empty(self._rows.size, int)
        donor_rows[self._rows] = np.take_along_axis(self._rows, decision.donors, axis=1)
        # A member whose last rollout took it past the end would never train with new values.
        is_done = ~self._ledger.has_work_left[members] & ~self._ledger.dropped[members]
        donor_rows[is_done] = np.flatnonzero(is_done)
        for place in zip(*np.nonzero(donor_rows[self._rows] != self._rows), strict=True):
            row = self._rows[place]
            new = {
                name: self._decoded(name, decision.values[name][place]) for name in self._mutated
            }
            self._ledger.add_copy(int(members[row]), int(members[donor_rows[row]]), new)
        self._squad.clone(donor_rows)

    def _decoded(self, name: str, number: np.generic) -> Any:
        """The value of the space that a number from the device stands for."""
        form, declared = self._space.forms[name], self._space.declared[name]
        if isinstance(form, Choice):
            return next(v for v in form.values if declared.dtype.type(declared.encode(v)) == number)
        return nearest_in(form, number.item())
