"""How much memory a plan needs, from shapes alone, and the largest plan that fits."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
from jax.extend.core import Jaxpr, Var, jaxprs_in_params

from jaxtune.core.arrays import ceil_div
from jaxtune.core.errors import ConfigError
from jaxtune.core.parsing import size_text
from jaxtune.engine.evaluate import STEPS_PER_CHUNK
from jaxtune.engine.fusing.packing import is_small, width_of
from jaxtune.engine.fusing.scan import LEAST_BYTES_AHEAD
from jaxtune.engine.host_episodes import rows_shape
from jaxtune.engine.layout import Plan
from jaxtune.engine.member import Workload, bytes_of
from jaxtune.engine.ring_loading import slots_at_once
from jaxtune.engine.steps import repeated_steps
from jaxtune.envs.host.factory import HostEnv

# Loading a checkpoint holds it as it was read and as it is laid out. Saving holds the new one, and
# under halving the last. Either may hold a third in passing.
HOST_COPIES = 3


@dataclass(frozen=True)
class MemoryLimit:
    """The bytes that a plan may fill.

    Attributes:
        limit: on each device if their memories `are_separate`, and else on all together.
        on_host: for checkpoints on their way to or from the disk.
    """

    limit: int
    are_separate: bool
    on_host: float

    def share(self, size: int, plan: Plan) -> int:
        """The part of a plan's bytes that counts against the limit."""
        return ceil_div(size, plan.devices) if self.are_separate else size


@dataclass(frozen=True)
class Footprint:
    """The bytes of one member: what it always holds, and what each phase adds while it runs.

    `policy_buffers`, `reviewing` and `learning` are for one of its `policies`. `shared` is held
    once a device. With environments on the host, a member keeps its buffers.
    """

    state: int
    policy_buffers: int
    acting: int
    reviewing: int
    learning: int
    evaluating: int
    cloning: int
    shared: int
    policies: int
    on_host: bool
    processes: int  # its Python environments, in the processes that hold them
    replay: int = 0  # held once, and saved from where it lies

    @property
    def buffers(self) -> int:
        return self.policies * self.policy_buffers

    def resident(self, plan: Plan) -> int:
        """What a population holds for as long as it is on the devices."""
        member = self.state + self.buffers if self.on_host else self.state
        return plan.slots * (member + self.replay) + plan.devices * self.shared

    def working(self, plan: Plan) -> int:
        """The most that one of its phases adds."""

        def in_block(width: int, phase: int, lanes_each: int) -> int:
            is_copied = width < plan.group * lanes_each
            copy = (self.state + self.buffers) // lanes_each if is_copied else 0
            return width * (phase + copy)

        # A group is held before, during and after an update, beside its buffers.
        buffers = 0 if self.on_host else self.buffers
        training = plan.group * (3 * self.state + buffers) + max(
            in_block(plan.act_width, self.acting, 1),
            in_block(plan.review_width, self.reviewing, self.policies),
            in_block(plan.learn_width, self.learning, self.policies),
        )
        evaluating = plan.eval_width * (self.state + self.evaluating)
        return max(plan.devices * max(training, evaluating), plan.slots * self.cloning)

    def total(self, plan: Plan) -> int:
        return self.resident(plan) + self.working(plan)

    def checkpoints(self, plan: Plan) -> int:
        """What saving and loading take on the host, with any processes of its environments."""
        return plan.slots * (HOST_COPIES * self.state + self.processes) + self._loading(plan)

    def _loading(self, plan: Plan) -> int:
        """The replay buffers that are on their way to a device at one time."""
        return self.replay * slots_at_once(self.replay, plan.slots // plan.devices)


def footprint_of(workload: Workload, clones: bool) -> Footprint:
    state, buffers = bytes_of(workload.member_shapes), workload.buffer_shapes
    peaks = {name: _peak_bytes(step.jaxpr) for name, (step, _) in repeated_steps(workload).items()}
    acting, learning = peaks["act"], peaks["learn"]
    evaluating = peaks.get("evaluate", acting)
    all_params = {id(env.params): env.params for env in (workload.env, workload.scoring.env)}
    if workload.on_accelerator:
        # What its loops compute ahead is a part of each of their steps, within a budget.
        pieces = workload.pieces_of_all or workload.pieces_per_loop
        steps = workload.length_of_all or workload.span
        acting += min(steps * acting, workload.policies.count * workload.bytes_ahead)
        acting += steps * _packed_row(workload)
        learning += min(pieces * learning, workload.bytes_ahead)
        evaluating += min(STEPS_PER_CHUNK * evaluating, LEAST_BYTES_AHEAD)
    return Footprint(
        state,
        bytes_of(buffers),
        acting,
        reviewing=peaks.get("review", 0),
        learning=learning,
        evaluating=evaluating,
        cloning=4 * state if clones else 0,
        shared=bytes_of(jax.eval_shape(lambda x: x, all_params)),
        policies=workload.policies.count,
        on_host=workload.env.on_host,
        processes=_bytes_of_copies(workload),
        replay=bytes_of(workload.ring_shapes),
    )


def _bytes_of_copies(workload: Workload) -> int:
    scoring = workload.scoring
    copies = [(workload.env, workload.n_envs)]
    copies += [(scoring.env, scoring.episodes_at_once)] if scoring.env.on_host else []
    return sum(
        count * ((env.process_bytes or env.copy_bytes) + bytes_of(rows_shape(env, 1)))
        for env, count in copies
        if isinstance(env, HostEnv)
    )


def _packed_row(workload: Workload) -> int:
    """The small arrays of a rollout's row, as an accelerator packs them and as it unpacks them."""
    rows = [
        jax.ShapeDtypeStruct((1, workload.policies.count, *column.shape[1:]), column.dtype)
        for column in jax.tree.leaves(workload.buffer_shapes.rollout)
    ]
    words = sum(width_of(row) for row in rows if is_small(row))
    return 2 * 4 * words


def _peak_bytes(jaxpr: Jaxpr) -> int:
    """The most that a function's own values hold at once, before XLA fuses any away."""
    readers = [*(eqn.invars for eqn in jaxpr.eqns), jaxpr.outvars]
    last_read = {v: nth for nth, read in enumerate(readers) for v in read if isinstance(v, Var)}
    freed_after = [0] * len(readers)
    held = peak = 0
    for nth, eqn in enumerate(jaxpr.eqns):
        is_view = eqn.primitive.name == "reshape" and eqn.invars[0] in jaxpr.invars
        for var in [] if is_view else eqn.outvars:
            held += bytes_of(var.aval)
            freed_after[last_read.get(var, nth)] += bytes_of(var.aval)
        peak = max(peak, held + max(map(_peak_bytes, jaxprs_in_params(eqn.params)), default=0))
        held -= freed_after[nth]
    return peak


def fit(
    lay_out: Callable[[int, int], Plan],
    footprint: Footprint,
    room: MemoryLimit,
    members: int,
    widest: int,
    least: int,
) -> Plan:
    """The plan for as many of `members` at once as there is room for; the rest wait in shifts.

    `lay_out` takes a number of members and the widest group. The plan has at `least` that many
    slots, and groups no wider than `widest`.
    """

    def needed(plan: Plan) -> int:
        return room.share(footprint.total(plan), plan)

    shifts = 1
    while True:
        at_once = max(ceil_div(members, shifts), least)
        plan = lay_out(at_once, widest)
        # Narrower groups are slower, so they serve only where buffers, not members, fill memory.
        resident = room.share(footprint.resident(plan), plan)
        may_narrow = not footprint.on_host and (footprint.cloning or resident <= room.limit // 2)
        while may_narrow and plan.group > 1 and needed(plan) > room.limit:
            plan = lay_out(at_once, plan.group // 2)
        fits = needed(plan) <= room.limit
        if fits and footprint.checkpoints(plan) <= room.on_host:
            return plan
        if fits and (footprint.cloning or at_once == least):
            raise too_large_to_save(footprint.checkpoints(plan), room, footprint)
        if footprint.cloning and needed(lay_out(1, 1)) <= room.limit:
            raise cannot_stay_together(needed(plan), room)
        if at_once == least:
            raise _too_large(footprint, needed(plan), room)
        shifts += ceil_div(shifts, 8)


def _allowed(room: MemoryLimit) -> str:
    where = " on each device" if room.are_separate else ""
    return f"only {size_text(room.limit)} may be used{where}"


def cannot_stay_together(needed: int, room: MemoryLimit) -> ConfigError:
    return ConfigError(
        f"a scheduler keeps every member on the device, which takes {size_text(needed)}, and "
        f"{_allowed(room)}. Reduce trials, seeds, net_arch or any buffer_size, or raise "
        "run.max_memory."
    )


def too_large_to_save(needed: int, room: MemoryLimit, footprint: Footprint) -> ConfigError:
    what, setting = "saving the members that must train together", "net_arch"
    if footprint.replay > needed // 2:
        what, setting = "loading a member's replay buffer", "buffer_size"
    elif footprint.processes > HOST_COPIES * footprint.state:
        what, setting = (
            "holding the environments of the members that train together",
            "n_envs",
        )
    return ConfigError(
        f"{what} takes {size_text(needed)} of the host's memory, which has "
        f"{size_text(int(room.on_host))} to spare. Reduce trials, seeds or {setting}, or use a "
        "machine with more."
    )


def _too_large(footprint: Footprint, needed: int, room: MemoryLimit) -> ConfigError:
    causes = [
        (4 * footprint.state, "its weights and environments", "net_arch or n_envs"),
        (footprint.buffers, "its rollout", "n_steps or n_envs"),
        (footprint.replay, "its replay buffer", "buffer_size"),
        (footprint.shared, "the environment's data", "that data"),
        (footprint.learning, "its gradients", "net_arch or batch_size"),
        (footprint.acting, "stepping its environments", "n_envs or net_arch"),
        (footprint.evaluating, "its evaluation", "eval.episodes"),
    ]
    _, cause, settings = max(causes)
    if footprint.policies > 2:
        settings += f", or its {footprint.policies:,} policies (by policies: team or train_teams)"
    return ConfigError(
        f"one member needs {size_text(needed)}, most of it for {cause}, and {_allowed(room)}. "
        f"Reduce {settings}, or raise run.max_memory."
    )
