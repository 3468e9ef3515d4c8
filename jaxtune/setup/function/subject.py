"""Making and checking an experiment's training function, and the spec that holds it."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

from jaxtune.config.function_keys import NOT_BESIDE_TRAIN
from jaxtune.config.references import resolve
from jaxtune.config.schema import Experiment
from jaxtune.config.source import Source
from jaxtune.core.errors import ConfigError, Key, warn
from jaxtune.setup import resuming
from jaxtune.setup.draws import count_trials
from jaxtune.setup.function.outputs import Outputs
from jaxtune.setup.function.space import space_of
from jaxtune.setup.function.unused import refuse_unused_names
from jaxtune.setup.function.variants import TrainingFunction
from jaxtune.setup.inherited import given_keys, with_inherited
from jaxtune.setup.spec import Spec
from jaxtune.setup.subject import Subject
from jaxtune.setup.task_digest import TaskDigest
from jaxtune.store.manifest import Conventions, Manifest

_MOST_POINTS = 250  # of a curve, that are recorded by default
_SAME_SEEDS = (
    "train does not use its key, so all seeds give the same score, and no interval can allow for "
    "luck. Draw all randomness from that key."
)


@dataclass(frozen=True)
class FunctionSpec(Spec):
    """It `counts_steps` if `total_steps` is given. If not, a step is a point of a curve."""

    function: TrainingFunction
    counts_steps: bool

    keeps_agents = False

    @property
    def unwritten(self) -> list[Key]:
        """Also those that follow from the curve's length, which another config may change."""
        defaults: list[Key] = [] if self.counts_steps else [("total_steps",)]
        defaults += [] if "eval.every" in self.origin["given"] else [("eval", "every")]
        return [*NOT_BESIDE_TRAIN, *defaults]

    def why_total_steps_is_fixed(self) -> str:
        return "it only says how many steps the function takes"


def function_subject(
    written: Experiment, source: Source, stored: Manifest | None, out: Path | None
) -> Subject:
    if written.run.kernels == "native":
        raise ConfigError("they serve only the built-in learners. Use auto.", ("run", "kernels"))
    given = given_keys(written, {})
    written, removed = with_inherited(written, {}, stored) if stored else (written, [])
    space = space_of(written)
    count_trials(written, space)
    task = TaskDigest.of_function(written)
    resuming.changes_to(task, stored, written.run.accept_changes)

    outputs = Outputs(written.eval.metric, written.eval.recorded)
    function = TrainingFunction(resolve(written.train), space, outputs)
    points = max(variant.points for variant in function.probed)
    task.add_traces([variant.digest for variant in function.probed])
    changed = resuming.changes_to(task, stored, written.run.accept_changes)
    if not stored:
        refuse_unused_names(function)
    task.begin(stored["task"] if stored else None)
    warnings = [] if any(variant.uses_key for variant in function.probed) else [_SAME_SEEDS]
    for text in warnings:
        warn(text)

    counts_steps = source.data.get("total_steps") is not None
    total = written.total_steps if counts_steps else points
    every = written.eval.every or max(total // min(points, _MOST_POINTS), 1)
    if points == 1 and every < total:
        problem = "has no effect, as train gives one score. Return a curve, or remove it."
        raise ConfigError(problem, ("eval", "every"))
    filled = {
        "total_steps": total,
        "eval": written.eval.model_copy(update={"every": every}),
        "run": written.run.model_copy(update={"kernels": "xla"}),
        "scheduler": None,  # which keeps search: auto from choosing halving
    }
    experiment = written.model_copy(update=filled)
    spec = partial(FunctionSpec, function=function, counts_steps=counts_steps)
    return Subject(experiment, spec, space, Conventions(), task, changed, given, removed, warnings)
