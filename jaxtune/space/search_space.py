"""The search space: `hparams` and `include`, checked against a learner's declarations."""

import copy
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from typing import Any, TypeVar

from jaxtune.core.errors import ConfigError, suggest, under
from jaxtune.core.hyperparameters import (
    LARGEST_INT,
    Hyperparameter,
    by_name,
    declaration_of,
    idle_in,
    rollout_length,
    why_idle,
)
from jaxtune.core.other_searches import advice_on, search_meant
from jaxtune.core.parsing import could_be_one_number, shown, to_bool, to_float, to_int
from jaxtune.space.forms import Choice, Grid, Range, Schedule, as_written, is_shaped_like

T = TypeVar("T")

Config = dict[str, Any]
"""One trial: a fixed value or a Schedule for every declared hyperparameter."""

MOST_STRUCTURES = 64
"""That a search in waves may draw, as all are planned before it starts."""

_RANGE_KEYS = ("low", "high", "log", "step")
_FORMS = ("choice", "grid", "schedule")
_RANGE_KEY_MEANT = {"min": "low", "lower": "low", "max": "high", "upper": "high", "q": "step"}


class SearchSpace:
    """The values that each hyperparameter may take, and the trials listed under `include`.

    `forms` has a value, Range, Choice, Grid or Schedule for every declared hyperparameter. Each
    config in `included` has only the names that were listed.
    """

    def __init__(
        self,
        declarations: Iterable[Hyperparameter],
        hparams: Mapping[str, object],
        include: Sequence[Mapping[str, object]] = (),
    ) -> None:
        self.declared = by_name(declarations)
        with under("hparams"):
            given = self._parsed(hparams)
        self.forms: Config = {name: d.default for name, d in self.declared.items()} | given
        self.included = []
        for nth, listed in enumerate(include):
            with under("include", nth):
                self.included.append(self._parsed(listed))
                for name, form in self.included[-1].items():
                    if isinstance(form, Range | Choice | Grid):
                        advice = "Give one value or a schedule, and search under hparams."
                        raise ConfigError(f"an included trial is one config. {advice}", (name,))

    def _parsed(self, written: Mapping[str, object]) -> Config:
        parsed = {}
        for name, value in written.items():
            declaration = declaration_of(name, self.declared)
            with under(name):
                parsed[name] = parse_form(declaration, value)
        return parsed

    def _forms_of_type(self, *kinds: type[T]) -> dict[str, T]:
        return {name: form for name, form in self.forms.items() if isinstance(form, kinds)}

    @property
    def drawn(self) -> dict[str, Range | Choice]:
        return self._forms_of_type(Range, Choice)

    @property
    def drawn_structures(self) -> dict[str, Sequence[object]]:
        """The values of each range or choice that changes the compiled program."""
        return {
            name: form.values
            if isinstance(form, Choice)
            else range(int(form.low), int(form.high) + 1, int(form.step or 1))
            for name, form in self.drawn.items()
            if self.declared[name].kind == "structure"
        }

    @property
    def rollout_length(self) -> str:
        """The name of the hyperparameter for the steps between updates."""
        return rollout_length(self.declared)

    @property
    def largest_rollout(self) -> int:
        """The most steps that one update can take a member."""
        return max(self.reach(self.rollout_length)) * max(self.reach("n_envs"))

    @property
    def warm_up_steps(self) -> int:
        """The steps after which every member learns."""
        waits = self.rollout_length == "train_freq" and "learning_starts" in self.declared
        return max(self.reach("learning_starts")) if waits else 0

    @property
    def grids(self) -> dict[str, Grid]:
        return self._forms_of_type(Grid)

    @property
    def grid_size(self) -> int:
        return math.prod(len(grid.values) for grid in self.grids.values())

    @property
    def varied(self) -> list[str]:
        """The names that are searched, scheduled or listed under `include`."""
        names = {*self._forms_of_type(Range, Choice, Grid, Schedule)}.union(*self.included)
        return [name for name in self.declared if name in names]

    @property
    def schedules(self) -> list[tuple[str, Schedule]]:
        """Every schedule, with its hyperparameter's name. Those of included trials count too."""
        forms = (pair for listed in [self.forms, *self.included] for pair in listed.items())
        return [(name, form) for name, form in forms if isinstance(form, Schedule)]

    def included_configs(self) -> list[Config]:
        searched = self._forms_of_type(Range, Choice, Grid)
        fixed = self.forms | {name: self.declared[name].default for name in searched}
        return [fixed | listed for listed in self.included]

    def crossed(self, drawn: Config) -> Iterator[Config]:
        """The configs that combine one draw of the ranges and choices with each grid point."""
        grids = self.grids
        for point in itertools.product(*(grid.values for grid in grids.values())):
            yield self.forms | drawn | dict(zip(grids, point, strict=True))

    def narrowed(self, trials: Sequence[int]) -> "SearchSpace":
        """The part of the space that `trials` come from."""
        part = copy.copy(self)
        configs = self.included_configs()
        part.included = [configs[trial] for trial in trials if trial < len(configs)]
        if len(part.included) == len(trials):
            part.forms = part.included[0]
        return part

    def reach(self, name: str) -> list[Any]:
        """Every value that `name` can take, without repeats; of a range, its two bounds."""
        values: list[object] = []
        for form in [self.forms[name], *(config[name] for config in self.included_configs())]:
            values += [value for value in _reach(form) if value not in values]
        return values

    def without_idle_settings(self, config: Config) -> Config:
        """`config`, with the default for each setting that the others leave without effect."""
        idle = idle_in(config, self.declared)
        return config | {name: self.declared[name].default for name in idle}

    def structure_of(self, config: Config) -> Config:
        config = self.without_idle_settings(config)
        return {name: config[name] for name, d in self.declared.items() if d.kind == "structure"}

    def refuse_settings_without_effect(self, continuous_actions: bool) -> None:
        for name, declaration in self.declared.items():
            if self.reach(name) == [declaration.default]:
                continue
            key = ("hparams", name)
            if declaration.continuous_only and not continuous_actions:
                raise ConfigError("has no effect, as the actions are discrete. Remove it.", key)
            if reason := why_idle(name, self.declared, self.reach):
                raise ConfigError(f"has no effect {reason}. Change that, or remove it.", key)

    def refuse_idle_settings_of_included(self) -> None:
        """Refuse what an included trial lists, if its other settings leave that without effect."""
        for nth, (listed, config) in enumerate(
            zip(self.included, self.included_configs(), strict=True)
        ):
            used = self.without_idle_settings(config)
            values = {name: [value] for name, value in config.items()}
            for name in listed:
                if used[name] != listed[name]:
                    reason = why_idle(name, self.declared, values.__getitem__)
                    problem = f"has no effect in this trial {reason}."
                    raise ConfigError(
                        f"{problem} Change that, or remove it.", ("include", nth, name)
                    )


def _reach(form: object) -> Iterable[object]:
    match form:
        case Range(low, high):
            return [low, high]
        case Choice(values) | Grid(values):
            return values
        case Schedule(points):
            return points.values()
    return [form]


def is_searched(form: object) -> bool:
    """Whether this is written as a range, a choice or a grid. It need not be a valid one."""
    written = as_written(form)
    return isinstance(written, dict) and bool(written.keys() & {"low", "choice", "grid"})


def parse_form(declaration: Hyperparameter, written: object) -> Any:
    """Parse what was written for one hyperparameter: a Range, Choice, Grid, Schedule or value."""
    is_scalar = declaration.type in (float, int, bool) or isinstance(declaration.type, tuple)
    try:
        return _parse_form(declaration, written, is_scalar)
    except ConfigError as error:
        is_listed = isinstance(written, str) and "(" not in written
        if (is_listed and not is_scalar) or not (meant := search_meant(written)):
            raise
        if is_listed and could_be_one_number(str(written)):
            raise ConfigError(f"{error.problem} To try each value, write {meant}.") from None
        raise ConfigError(advice_on(meant)) from None


def _parse_form(declaration: Hyperparameter, written: object, is_scalar: bool) -> Any:
    if isinstance(written, list) and is_scalar:
        raise ConfigError(
            "a bare list is ambiguous. Write {grid: [...]} to try every value, {choice: [...]} "
            "to draw one, or {low: ..., high: ...} for a range."
        )
    if callable(written) and declaration.type in (float, int):
        raise ConfigError(
            "a function is no value. Use jaxtune.Range or jaxtune.Choice to search, and "
            "jaxtune.Schedule or lr_schedule for a value that changes."
        )
    if not isinstance(written, Mapping) or is_shaped_like(written, declaration.default):
        return declaration.parse(written)
    form = next((key for key in written if key in _FORMS), None)
    if form is None:
        if is_scalar or "low" in written:
            return _parse_range(declaration, written)
        return declaration.parse(written)
    if len(written) > 1:
        raise ConfigError(f"{form} stands alone, but here are {', '.join(map(str, written))}.")
    with under(form):
        if form == "schedule":
            return _parse_schedule(declaration, written[form])
        values = _parse_list(declaration, written[form])
    return Choice(values) if form == "choice" else Grid(values)


def _parse_list(declaration: Hyperparameter, written: object) -> list[object]:
    if not isinstance(written, list) or not written:
        raise ConfigError(f"expected a list of at least one value, got {shown(written)}.")
    return [_parse_at(nth, declaration.parse, value) for nth, value in enumerate(written)]


def _parse_at(key: str | int, parse: Callable[[object], T], written: object) -> T:
    with under(key):
        return parse(written)


def _parse_range(declaration: Hyperparameter, written: Mapping[str, object]) -> Range:
    for key in written:
        if key not in _RANGE_KEYS:
            hint = suggest(_RANGE_KEY_MEANT.get(key, key), _RANGE_KEYS + _FORMS)
            raise ConfigError(f"unknown key. {hint}", (key,))
    if not declaration.is_number:
        raise ConfigError("only numbers have ranges. Write {choice: [...]}.")
    if written.get("low") is None or written.get("high") is None:
        raise ConfigError("a range needs both bounds: {low: ..., high: ...}.")
    low, high = (_parse_at(key, declaration.parse, written[key]) for key in ("low", "high"))
    log = _parse_at("log", to_bool, written.get("log", False))
    if low is None or high is None or low == high:
        raise ConfigError("a range needs two different numbers. Write a fixed value on its own.")
    if isinstance(low, str) or isinstance(high, str):
        raise ConfigError("a range needs two numbers. List auto in a choice.")
    if low > high:
        raise ConfigError(f"low ({low}) is above high ({high}). Swap them.")
    if log and low <= 0:
        raise ConfigError(f"a log range cannot start at {low}. Raise low above 0, or drop log.")
    if written.get("step") is None:
        return Range(low, high, log)

    step = _parse_at("step", to_int if declaration.type is int else to_float, written["step"])
    if log:
        raise ConfigError("a range takes log or step, not both. Drop one, or list a choice.")
    if not (high - low) / LARGEST_INT < step <= (high - low) * (1 + 1e-9):
        raise ConfigError(f"must split the range into 1 to 2e9 parts, got {step}.", ("step",))
    if rest := (Decimal(str(high)) - Decimal(str(low))) % Decimal(str(step)):
        nearest = Decimal(str(high)) - rest
        raise ConfigError(f"steps of {step} from {low} miss {high}. Set high to {nearest}.")
    return Range(low, high, log, step)


def _parse_schedule(declaration: Hyperparameter, written: object) -> Schedule:
    if not declaration.can_change:
        raise ConfigError(f"{declaration.name} cannot change during training. Give one value.")
    if not isinstance(written, Mapping):
        raise ConfigError("expected steps and values, such as {0: 0.01, 50_000: 0.0}.")
    points = {}
    for written_step, value in written.items():
        with under(written_step):
            step = to_int(written_step)
            if not 0 <= step <= 2**53 or step in points:
                raise ConfigError("steps must be 0 or more, and each may appear once.")
            points[step] = declaration.parse(value)
    if 0 not in points:
        raise ConfigError("no value is given for the start. Add one for step 0.")
    return Schedule(dict(sorted(points.items())))
