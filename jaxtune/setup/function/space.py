"""A training function's search space. Its names and their types follow from what is written."""

from jaxtune.config.function_keys import TO_A_LEARNER
from jaxtune.config.schema import Experiment
from jaxtune.core.errors import ConfigError, under
from jaxtune.core.hyperparameters import Hyperparameter
from jaxtune.space.forms import Range
from jaxtune.space.search_space import SearchSpace, is_searched
from jaxtune.task.declarations import Written, check_is_data, plain_data, type_of, values_in


class FunctionSpace(SearchSpace):
    """No name has a meaning of jaxtune's here, not even ``n_steps``."""

    @property
    def largest_rollout(self) -> int:
        return 1

    @property
    def warm_up_steps(self) -> int:
        return 0


def space_of(experiment: Experiment) -> FunctionSpace:
    written, declared = Written(experiment.hparams, experiment.include), []
    for name in written.names:
        with under("hparams", name):
            declared.append(_declaration(name, written))
    space = FunctionSpace(declared, experiment.hparams, experiment.include)
    for name, form in space.forms.items():
        is_whole = isinstance(form, Range) and space.declared[name].type is int
        if is_whole and form.high - form.low == 1 and not form.step:
            raise ConfigError(
                f"whole bounds give whole numbers, so only {form.low} and {form.high} would be "
                f"tried. Write {form.low}.0 and {form.high}.0, or list both in a choice.",
                ("hparams", name),
            )
    return space


def _declaration(name: str, written: Written) -> Hyperparameter:
    if not isinstance(name, str):
        raise ConfigError("a name must be text. Put it in quotes.")
    if written.is_left_out(name):
        problem = "some trials leave it out, and a training function has no defaults here."
        raise ConfigError(f"{problem} Give it under hparams, and in each entry of include.")
    forms = written.forms_of(name)
    if any(isinstance(form, dict) and "schedule" in form for form in forms):
        raise ConfigError(
            "a training function runs to its end in one call, so nothing can change a value on the "
            f"way. Schedule it inside the function. {TO_A_LEARNER.replace('For that,', 'Or')}"
        )
    values = [value for form in forms for value in values_in(form, None)]
    for value in values:
        if isinstance(value, dict) and any(map(is_searched, value.values())):
            problem = "only a name directly under hparams is searched."
            raise ConfigError(f"{problem} Move it there, and build this dict in the function.")
        check_is_data(plain_data(value), None)
    is_varied = len(forms) > 1 or is_searched(forms[0])
    kind = type_of(values, None) if is_varied else plain_data
    # Words reach the function as they are written.
    return Hyperparameter(name, "value", plain_data if isinstance(kind, tuple) else kind, None, "")
