"""Refusing to extend a run where that could not do what is asked, before its folder changes."""

from jaxtune.config.schema import parse_experiment
from jaxtune.core.errors import ConfigError
from jaxtune.core.parsing import to_seconds
from jaxtune.core.text import duration
from jaxtune.engine.devices import distributed
from jaxtune.run.state import RunState
from jaxtune.setup.spec import Spec


def check_extension(spec: Spec, state: RunState) -> None:
    """More trials or steps make a run forget its validation, so they must get to train."""
    if not spec.stored:
        return
    before, now = parse_experiment(spec.stored["experiment"]), spec.experiment
    if (before.trials, before.steps_by_task) == (now.trials, now.steps_by_task):
        return
    if state.has_reached_stop_score(state.ranking()).any():
        problem = "a trial has reached it, so nothing more would train."
        raise ConfigError(f"{problem} Raise it, or set it to null.", ("stop", "score"))
    budget = to_seconds(spec.budget["time"]) if spec.budget and spec.has_unspent_budget else 0
    spent = distributed.agree(state.timers.elapsed)
    if spent + budget >= spec.seconds_allowed:
        problem = f"counts the {duration(spent)} that the run has had, and leaves too little."
        raise ConfigError(f"{problem} Raise it, or set it to null.", ("stop", "time"))
    earlier = state.members.rows_of(range(spec.sizes.included + sum(spec.earlier_waves)))
    if budget and state.has_work_left[earlier].any():
        problem = "pays for new trials, but earlier ones have steps left to train."
        raise ConfigError(f"{problem} Resume the run without it first.", ("budget",))
