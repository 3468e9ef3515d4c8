"""Gathering a run's hyperparameters, before they are parsed into a search space."""

from collections.abc import Sequence
from typing import NamedTuple

from jaxtune.config.schema import Experiment
from jaxtune.core.errors import ConfigError, Key, under, warn
from jaxtune.core.hyperparameters import by_name
from jaxtune.core.types import JsonObject
from jaxtune.learners.protocol import Learner
from jaxtune.setup.pretrained_agent import PretrainedAgent
from jaxtune.space.env_hparams import PREFIX, flattened
from jaxtune.space.search_space import Config, SearchSpace, is_searched
from jaxtune.store.manifest import Conventions, Manifest
from jaxtune.task.declarations import Written


class OfLearner(NamedTuple):
    """The learner's entries of `hparams`, and those of each included trial."""

    hparams: Config
    include: Sequence[Config]


def written_hparams(
    experiment: Experiment,
    learner: type[Learner],
    agent: PretrainedAgent | None,
    conventions: Conventions,
    stored: Manifest | None,
) -> tuple[OfLearner, Written]:
    """What is written for the learner, and what for the environment."""
    built_in = dict(learner.search_space) if experiment.space else {}
    if experiment.space and not built_in:
        raise ConfigError("this learner has no search_space. Remove this key.", ("space",))
    if not stored:
        _warn_if_little_is_searched(built_in, experiment.hparams)
    declared = by_name(learner.hyperparameters)
    inherited = agent.defaults(declared, experiment.hparams) if agent else {}
    given = {**inherited, **experiment.hparams}
    # The space's fixed values suit only its own ranges, as its n_envs suits its short rollouts.
    defaults = {
        name: declared[name].default
        for name, form in built_in.items()
        if name in declared and name not in given and not is_searched(form)
    }
    include = [
        _over_defaults(listed, defaults, stored["experiment"]["include"][nth:] if stored else [])
        for nth, listed in enumerate(experiment.include)
    ]
    own, of_env = _split({**built_in, **given}, include, learner, stored)
    if include and not stored:
        SearchSpace(learner.hyperparameters, *own).refuse_idle_settings_of_included()
    return own, Written(of_env[0], of_env[1:], conventions.exact_env_hparams)


def _over_defaults(listed: Config, defaults: Config, stored: list[JsonObject]) -> Config:
    """An included trial. The first of those `stored`, if any, is what it was when its run began."""
    return {name: x for name, x in defaults.items() if not stored or name in stored[0]} | listed


def _warn_if_little_is_searched(built_in: Config, hparams: Config) -> None:
    """As when a whole config, such as one of rl-zoo's, is given ``space: default``."""
    searched = [name for name, form in built_in.items() if is_searched(form)]
    fixed = [name for name in searched if name in hparams and not is_searched(hparams[name])]
    if len(fixed) > max(len(searched) / 2, 2):
        warn(
            f"hparams fixes most of what space: default would search: {', '.join(fixed)}. To "
            "search those, move them to an entry of include, which is then the baseline."
        )


def _split(
    hparams: Config, include: list[Config], learner: type[Learner], stored: Manifest | None
) -> tuple[OfLearner, list[Config]]:
    declared, own, of_env = by_name(learner.hyperparameters), [], []
    columns = stored["experiment"]["hparams"] if stored else {}
    keys: list[Key] = [("hparams",), *(("include", nth) for nth in range(len(include)))]
    for key, given in zip(keys, [hparams, *include], strict=True):
        with under(*key):
            flat = given if "env" in declared else flattened(given, whole={*columns, *declared})
        names = [name for name in flat if str(name).startswith(PREFIX) and name not in declared]
        of_env.append({name: flat[name] for name in names})
        own.append({name: form for name, form in flat.items() if name not in names})
    return OfLearner(own[0], own[1:]), of_env
