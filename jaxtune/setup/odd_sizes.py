"""Warning of sizes with which a run can train, but would not show what its owner expects."""

from jaxtune.core.errors import warn
from jaxtune.setup.spec import Spec

_LARGE_OVERSHOOT = 0.1


def warn_of_odd_sizes(spec: Spec) -> None:
    space, sampler, total = spec.space, spec.sampler, spec.experiment.total_steps
    steps = spec.final_steps.repeat(spec.experiment.seeds)
    if over := int((steps > total * (1 + _LARGE_OVERSHOOT)).sum()):
        warn(
            f"a member ends at a whole rollout, so {over:,} of {len(steps):,} will pass "
            f"total_steps ({total:,}) by more than 10%, taking up to {steps.max():,} steps. Raise "
            "total_steps, or lower n_steps or n_envs, for a fair comparison."
        )
    first = [*spec.scheduler.rounds[:1], total][0]
    if first <= (idle := space.warm_up_steps):
        warn(
            f"members are first compared at step {first:,}, but some learn nothing before step "
            f"{idle:,}. Lower learning_starts, or compare them later."
        )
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
