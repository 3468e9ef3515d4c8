"""Warning of sizes with which a run can train, but would not show what its owner expects."""

import numpy as np

from jaxtune.core.errors import warn
from jaxtune.setup.spec import Spec

_LARGE_OVERSHOOT = 0.1


def warn_of_odd_sizes(spec: Spec) -> None:
    space, sampler, total = spec.space, spec.sampler, spec.experiment.total_steps
    steps, totals = (
        spec.final_steps.repeat(spec.experiment.seeds, 0),
        np.array(spec.job.tasks.steps),
    )
    if (is_over := steps > totals * (1 + _LARGE_OVERSHOOT)).any():
        task = is_over.sum(axis=0).argmax()
        warn(
            f"a member ends at a whole rollout, so {is_over.sum():,} of {steps.size:,} will pass "
            f"total_steps ({totals[task]:,}) by more than 10%, taking up to "
            f"{steps[:, task].max():,} steps. Raise total_steps, or lower n_steps or n_envs, for a "
            "fair comparison."
        )
    first = int(
        spec.job.on_tasks([*spec.scheduler.rounds[:1], total][0], np.array(totals.argmin()))
    )
    if first <= (idle := space.warm_up_steps):
        warn(
            f"members are first compared at step {first:,}, but some learn nothing before step "
            f"{idle:,}. Lower learning_starts, or compare them later."
        )
    total = totals.max()
    if late := {name for name, schedule in space.schedules if max(schedule.points) >= total}:
        warn(
            f"the schedule of {', '.join(sorted(late))} changes at or after total_steps "
            f"({total:,}), which no rollout will see. Move that change, or raise total_steps."
        )
    if sampler.uses_history and len(spec.sizes.waves) == 1 and not sampler.earlier:
        warn(
            f"all trials fall in the first wave, so {sampler.name} has nothing to learn "
            "from. Raise trials, or lower search.wave."
        )
