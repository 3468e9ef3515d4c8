"""How much memory a layout needs, from shapes alone, and the largest layout that fits."""

from collections.abc import Callable
from dataclasses import dataclass

from jaxtune.core.arrays import ceil_div
from jaxtune.core.errors import ConfigError
from jaxtune.core.parsing import size_text
from jaxtune.engine.layout import Layout
from jaxtune.engine.replay.loading import slots_at_once

# Loading a checkpoint holds it as it was read and as it is laid out. Saving holds the new one, and
# under halving the last. Either may hold a third in passing.
HOST_COPIES = 3


@dataclass(frozen=True)
class MemoryLimit:
    """The bytes that a layout may fill.

    Attributes:
        limit: on each device if their memories `are_separate`, and else on all together.
        host_bytes: for checkpoints on their way to or from the disk.
    """

    limit: int
    are_separate: bool
    host_bytes: float

    @property
    def told(self) -> str:
        return f"{size_text(self.limit)} allowed{' on each device' if self.are_separate else ''}"

    def share(self, size: int, layout: Layout) -> int:
        """The part of a layout's bytes that counts against the limit."""
        return ceil_div(size, layout.devices) if self.are_separate else size


@dataclass(frozen=True)
class Footprint:
    """The bytes of one member: what it always holds, and what each phase adds while it runs.

    `reviewing` and `learning` are for one of its `policies`. `shared` is held once a device.
    """

    state: int
    buffers: int
    acting: int
    reviewing: int
    learning: int
    evaluating: int
    shared: int
    policies: int
    kept: int  # of its buffers, those that it holds between calls
    processes: int  # its Python environments, in the processes that hold them
    replay: int  # held once, and saved from where it lies
    cloning: int = 0

    def resident(self, layout: Layout) -> int:
        """What a population holds for as long as it is on the devices."""
        return layout.slots * (self.state + self.kept + self.replay) + layout.devices * self.shared

    def working(self, layout: Layout) -> int:
        """The most that one of its phases adds."""

        def in_block(width: int, phase: int, lanes_each: int) -> int:
            is_copied = width < layout.group * lanes_each
            copy = (self.state + self.buffers) // lanes_each if is_copied else 0
            return width * (phase + copy)

        # A group is held before, during and after an update, beside its buffers.
        training = layout.group * (3 * self.state + self.buffers - self.kept) + max(
            in_block(layout.act_width, self.acting, 1),
            in_block(layout.review_width, self.reviewing, self.policies),
            in_block(layout.learn_width, self.learning, self.policies),
        )
        evaluating = layout.eval_width * (self.state + self.evaluating)
        return max(layout.devices * max(training, evaluating), layout.slots * self.cloning)

    def checkpoints(self, layout: Layout) -> int:
        """What saving and loading take on the host, with any processes of its environments."""
        loading = self.replay * slots_at_once(self.replay, layout.slots // layout.devices)
        return layout.slots * (HOST_COPIES * self.state + self.processes) + loading


@dataclass(frozen=True)
class Fitting:
    """Finds the layouts that there is room for.

    Attributes:
        lay_out: takes a number of members, and the widest group.
        least: the fewest slots that a layout may have.
    """

    lay_out: Callable[[int, int], Layout]
    footprint: Footprint
    room: MemoryLimit
    widest: int
    least: int

    def in_shifts(self, members: int) -> Layout:
        """For as many of `members` at once as fit. The rest wait."""
        footprint, room, shifts = self.footprint, self.room, 1
        while True:
            at_once = max(ceil_div(members, shifts), self.least)
            layout = self.lay_out(at_once, self.widest)
            # Narrower groups are slower, so they serve only if buffers, not members, fill memory.
            if room.share(footprint.resident(layout), layout) <= room.limit // 2:
                layout = self._narrowed(at_once)
            fits = self._needed(layout) <= room.limit
            if fits and footprint.checkpoints(layout) <= room.host_bytes:
                return layout
            if at_once == self.least and fits:
                raise too_large_to_save(footprint.checkpoints(layout), room, footprint)
            if at_once == self.least:
                raise _too_large(footprint, self._needed(layout), room)
            shifts += ceil_div(shifts, 8)

    def together(self, members: int) -> Layout:
        """For all `members` at once."""
        footprint, room = self.footprint, self.room
        if self._needed(self.lay_out(1, 1)) > room.limit:
            raise _too_large(footprint, self._needed(self._narrowed(self.least)), room)
        layout = self._narrowed(max(members, self.least))
        if self._needed(layout) > room.limit:
            raise cannot_stay_together(self._needed(layout), room)
        if footprint.checkpoints(layout) > room.host_bytes:
            raise too_large_to_save(footprint.checkpoints(layout), room, footprint)
        return layout

    def _needed(self, layout: Layout) -> int:
        total = self.footprint.resident(layout) + self.footprint.working(layout)
        return self.room.share(total, layout)

    def _narrowed(self, members: int) -> Layout:
        """With the widest groups that fit, or else the narrowest that there can be."""
        layout = self.lay_out(members, self.widest)
        while layout.group > 1 and self._needed(layout) > self.room.limit:
            if (narrower := self.lay_out(members, layout.group // 2)) == layout:
                break
            layout = narrower
        return layout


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
        what, setting = "holding the environments of the members that train together", "n_envs"
    return ConfigError(
        f"{what} takes {size_text(needed)} of the host's memory, which has "
        f"{size_text(int(room.host_bytes))} to spare. Reduce trials, seeds or {setting}, or use a "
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
