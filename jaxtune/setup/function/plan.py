"""How a training function's members are sorted into programs, and those into batches."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import jax
import numpy as np

from jaxtune.core.arrays import ceil_div
from jaxtune.core.errors import ConfigError
from jaxtune.core.parsing import size_text
from jaxtune.core.text import brief, counted
from jaxtune.engine.batches import BatchProgram
from jaxtune.selection.members import rows_of
from jaxtune.selection.metrics import OWN_COLUMNS
from jaxtune.setup.function.outputs import RETURN
from jaxtune.setup.function.subject import FunctionSpec
from jaxtune.setup.function.variants import Variant
from jaxtune.setup.hardware import Hardware
from jaxtune.setup.job import Costs
from jaxtune.setup.plan import check_program_count
from jaxtune.space.search_space import Config
from jaxtune.store.csv_files import FIXED_COLUMNS

_COPIES = 2  # a loop holds its state before a turn and after it
_WIDEST, _OUTGROWN = 4096, 4
_SHOWN = 64
_OWN_COLUMNS = {*FIXED_COLUMNS, *OWN_COLUMNS}


@dataclass(frozen=True, eq=False)
class Batches:
    """The program of one `variant`, laid out for so many `members`.

    Attributes:
        steps: int [points], those at which the function's curves are recorded.
    """

    variant: Variant
    program: BatchProgram
    members: int
    steps: np.ndarray

    @property
    def bytes(self) -> int:
        """On each device."""
        return _COPIES * self.variant.bytes * self.program.width


@dataclass(frozen=True, eq=False)
class Refused:
    """In place of a program, for a config on which the function raises."""

    error: ConfigError


@dataclass(frozen=True)
class FunctionPlan:
    """A later wave may draw a config that needs another program, which is then planned too."""

    spec: FunctionSpec
    hardware: Hardware
    programs: dict[Variant, Batches] = field(default_factory=dict)
    _refused: dict[str, Refused] = field(default_factory=dict)

    # Nothing is known of the function's steps, and it plays no episodes here.
    costs = Costs(cheap_steps=0, free_steps=0, play_off_share=0, free_members=1, episode_limit=1)

    def by_program(
        self, trials: Sequence[int], configs: Sequence[Config], seeds: int
    ) -> dict[Batches | Refused, np.ndarray]:
        """The members of `trials`, given the `configs` of all."""
        groups: dict[Variant | Refused, list[int]] = {}
        for trial in trials:
            groups.setdefault(self._variant_for(configs[trial]), []).append(trial)
        for variant, its in groups.items():
            if isinstance(variant, Variant):
                self._make_room(variant, len(its) * seeds)
        return {self.program_of(configs[its[0]]): rows_of(its, seeds) for its in groups.values()}

    def program_of(self, config: Config) -> Batches | Refused:
        """Of one that has been planned."""
        variant = self._variant_for(config)
        return self.programs[variant] if isinstance(variant, Variant) else variant

    def _variant_for(self, config: Config) -> Variant | Refused:
        if self._refused and (known := self._refused.get(repr(config))):
            return known
        try:
            return self.spec.function.variant_for(config)
        except ConfigError as error:
            return self._refused.setdefault(repr(config), Refused(error))

    def _make_room(self, variant: Variant, members: int) -> None:
        """A program that is far too narrow, as for many retrainings, is worth another compile."""
        fresh, known = self._laid_out(variant, members), self.programs.get(variant)
        if known is None or fresh.program.slots >= _OUTGROWN * known.program.slots:
            self.programs[variant] = fresh

    def _laid_out(self, variant: Variant, members: int) -> Batches:
        hardware, room, each = self.hardware, self.hardware.room, max(_COPIES * variant.bytes, 1)
        devices = len(hardware.devices)
        if hardware.processes == 1:  # or else every process must take part in every call
            devices = min(
                devices, members, devices if room.are_separate else room.limit // each or 1
            )
        if not (fitting := room.limit // (each if room.are_separate else each * devices)):
            problem = f"one call of train takes about {size_text(each)}, which is more than"
            mend = "Raise it, or let the function keep less, such as a shorter curve or buffer."
            raise ConfigError(f"{problem} {size_text(room.limit)}. {mend}", ("run", "max_memory"))
        widest = max(int(min(fitting, hardware.strategy.batch_bytes / each, _WIDEST)), 1)
        calls = ceil_div(members, devices * widest)
        width, experiment = ceil_div(members, devices * calls), self.spec.experiment
        points, steps = _recorded(variant.points, experiment.total_steps, self.spec.job.eval_every)

        def curves(key: jax.Array, values: Mapping[str, jax.Array]) -> dict[str, jax.Array]:
            return {name: x[points] for name, x in variant.curves(key, values).items()}

        where = hardware.devices[:devices], width, experiment.run.deterministic
        return Batches(variant, BatchProgram(curves, variant.traced, *where), members, steps)

    @property
    def devices(self) -> list[jax.Device]:
        used = max(len(each.program.devices) for each in self.programs.values())
        return list(self.hardware.devices[:used])

    @property
    def memory(self) -> int:
        is_shared = not self.hardware.room.are_separate
        return max(
            each.bytes * (len(each.program.devices) if is_shared else 1)
            for each in self.programs.values()
        )

    @property
    def columns(self) -> dict[str, str]:
        """Of metrics.csv, for the further metrics: each one's key, unless that is taken."""
        function, objective = self.spec.function, self.spec.objective
        taken = {*_OWN_COLUMNS, *self.spec.space.varied, *objective.columns}
        metrics = [name for variant in function.probed for name in variant.metrics]
        keys = {x: x.removeprefix("info.") for x in metrics if x not in (RETURN, *objective.record)}
        return {metric: metric if key in taken else key for metric, key in keys.items()}

    def python_values(self, variant: Variant) -> Config:
        """Those that set it apart from other programs."""
        return {x: variant.config[x] for x in self.spec.function.varied if x not in variant.traced}

    def lines(self) -> Iterator[str]:
        """What a dry run says of its programs and its memory."""
        programs, room = [*self.programs.values()], self.hardware.room
        names = dict.fromkeys(name for x in programs for name in self.python_values(x.variant))
        why = f", as train takes {' and '.join(names)} as Python values" * bool(names)
        yield f"Programs: {len(programs)} to compile{why}"
        for each in programs[:_SHOWN]:
            values = [f"{name} {brief(x)}" for name, x in self.python_values(each.variant).items()]
            batch = f"{each.program.slots:,} at a time"
            yield f"          {', '.join([*values, counted(each.members, 'member'), batch])}"
        yield f"Memory:   about {size_text(self.memory)} of the {room.told}"


def _recorded(points: int, total_steps: int, every: int) -> tuple[np.ndarray, np.ndarray]:
    """Of a curve, the last point and the first at or past each multiple of `every`; their steps."""
    steps = np.array([nth * total_steps // points for nth in range(points + 1)])
    is_kept = np.diff(steps // every) > 0
    is_kept[-1] = True
    return np.flatnonzero(is_kept), steps[1:][is_kept]


def plan_function(spec: FunctionSpec, hardware: Hardware) -> FunctionPlan:
    """Raises ConfigError if the run cannot be laid out there. It traces, and compiles nothing."""
    if taken := {*spec.space.varied} & {*FIXED_COLUMNS, *spec.objective.columns}:
        problem = "the results already have a column of that name. Rename it."
        raise ConfigError(problem, ("hparams", min(taken)))
    plan, function = FunctionPlan(spec, hardware), spec.function
    traced = function.probed[-1].traced
    values = [{x: c[x] for x in function.varied if x not in traced} for c in spec.configs]
    check_program_count([*{repr(each): each for each in values}.values()])
    for wave in spec.sizes.waves:
        drawn = range(wave.start, min(wave.stop, len(spec.draws.configs)))
        for program in plan.by_program(drawn, spec.draws.configs, spec.job.seeds):
            # Once a run has begun, such a trial fails, and the others go on.
            if isinstance(program, Refused) and not (spec.stored and plan.programs):
                raise program.error
    return plan
