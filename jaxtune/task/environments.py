"""The environments that an experiment trains and scores on, and who plays in them."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from jaxtune.config.schema import EnvSpec, Eval, Experiment, Run
from jaxtune.core.errors import ConfigError, dotted, under, warn
from jaxtune.core.hyperparameters import Hyperparameter
from jaxtune.core.parsing import to_option, to_seconds
from jaxtune.engine.devices import machine
from jaxtune.engine.evaluate import Scoring
from jaxtune.envs.base import Environment
from jaxtune.envs.host.workers import Workers
from jaxtune.envs.opponents import TrainedOpponent
from jaxtune.envs.outputs import info_value
from jaxtune.envs.registry import check_suits
from jaxtune.selection.constraints import Bound
from jaxtune.selection.objective import Objective
from jaxtune.space.search_space import Config
from jaxtune.task.compiling import Compiling
from jaxtune.task.declarations import Written
from jaxtune.task.env_specs import laid_over, located
from jaxtune.task.misplaced_searches import misplaced_searches
from jaxtune.task.runtimes.base import Runtime
from jaxtune.task.runtimes.choosing import runtime_for

_EPISODE_LIMIT = 10_000
LACKS_A_MASK = (
    "it offers no action mask, but the policies are trained with one, so they would take illegal "
    "actions here. Give it the same mask, or train with mask_actions: false."
)


Check = Callable[[Runtime, bool], list[str]]
"""Given an environment and whether its returns are the scores, it refuses or gives warnings."""


class Environments(NamedTuple):
    """Where an experiment trains and scores.

    Attributes:
        fixed: the environment of training, without ``hparams.env``.
        for_structure: what the members of one structure train on.
        declarations: those of ``hparams.env``.
        warnings: those that the checks have given.
        runtime: that of the `fixed` one.
    """

    fixed: Environment
    for_structure: Callable[[Config], Environment]
    declarations: list[Hyperparameter]
    scoring: Scoring
    warnings: list[str]
    runtime: Runtime


def _applies_own_mask(env: Environment) -> bool:
    """Agents with fewer actions than others are masked too, whatever the environment offers."""
    is_padded = env.agent_spaces and env.agent_spaces.needs_masks
    return env.spaces.masked and not is_padded


def set_up(
    experiment: Experiment,
    folder: Path,
    check: Check,
    written: Written,
    compiling: Compiling,
    opponent: TrainedOpponent | None,
    is_resumed: bool = False,
) -> tuple[Experiment, Environments]:
    """Make and check the environments, and fill in what the experiment leaves to them.

    A run that has begun must be able to end, so its faults are only told.
    """
    warnings, by_return = [], experiment.eval.metric == "return"

    def tell(found: list[str], *key: str) -> None:
        for text in found:
            warnings.append(f"{compiling.task}{dotted(key)}: {text}")
            warn(warnings[-1])

    def refuse(faults: list[str], *key: str) -> None:
        if faults and not is_resumed:
            raise ConfigError("\n".join(faults))
        tell(faults, *key)

    other = experiment.eval.env
    assert experiment.env is not None
    names_teams = experiment.env.teams or experiment.train_teams or experiment.eval.opponent
    with under("env"):
        spec = located(experiment.env, folder)
        refuse(misplaced_searches(spec), "env")  # first, as the constructor may choke on one
        runtime = _fixed_runtime(spec, written)
    env, scorer = runtime.env, runtime
    varied = runtime.vary(written) if written.names else None
    with under("env"):
        tell(check(runtime, by_return and other is None), "env")
        # A param that is idle here may count with hparams.env, or with the changes of eval.env.
        refuse([] if written.names or other else runtime.idle_params(), "env")
    if other:
        with under("eval", "env"):
            other = located(laid_over(spec, other), folder)
            refuse(misplaced_searches(other, trains=False), "eval", "env")
            scorer = runtime_for(other)
            tell(check(scorer, by_return), "eval", "env")
            check_suits(env.spaces, env.teams, scorer.env)
            if env.spaces.masked and not scorer.env.spaces.masked:
                refuse([LACKS_A_MASK], "eval", "env")
    if not is_resumed:
        check_metrics(scorer.env, experiment)
    twin, scoring_env = compiling.choose(runtime, varied, scorer, experiment.eval.info_keys)
    max_steps = experiment.eval.max_steps or episode_limit(scoring_env.max_steps)
    evaluation = experiment.eval.model_copy(update={"env": other, "max_steps": max_steps})
    experiment = with_teams(experiment.model_copy(update={"env": spec, "eval": evaluation}), env)
    _check_script(experiment, env)
    if experiment.mask_actions == "auto" and all(map(_applies_own_mask, (env, scoring_env))):
        experiment = experiment.model_copy(update={"mask_actions": True})  # for comparing runs
    with under("env"):
        refuse([] if names_teams else _guessed_teams(runtime), "env")

    def for_structure(structure: Config) -> Environment:
        own = twin or (varied.env_for(structure) if varied else env)
        return training_on(own, experiment, opponent)

    fixed = training_on(twin or env, experiment, opponent)
    declarations = varied.declarations if varied else []
    scoring = scoring_on(scoring_env, experiment, opponent)
    return experiment, Environments(fixed, for_structure, declarations, scoring, warnings, runtime)


def check_metrics(env: Environment, experiment: Experiment) -> None:
    """Refuse a key of the info that is scored or recorded, and that `env` lacks."""
    settings = experiment.eval
    if not settings.info_keys:
        return
    longest = settings.max_steps or episode_limit(env.max_steps)
    if (info := env.last_info(longest, to_seconds(experiment.run.env_timeout))) is None:
        return
    places = dict.fromkeys(settings.record, "record") | dict.fromkeys(
        settings.constraints, "constraints"
    )
    for metric, place in ({settings.metric: "metric"} | places).items():
        if key := metric.partition(".")[2]:
            with under("eval", place):
                info_value(info, key)


def _guessed_teams(runtime: Runtime) -> list[str]:
    """The fault, if only the agents' names say that there are several teams."""
    env = runtime.env
    if not runtime.guesses_teams or len(env.teams) < 2:
        return []
    first, *others = env.teams
    return [
        f"only the agents' names set {first} apart from {', '.join(others)}, who would act at "
        f"random while {first} is scored. If they cooperate, list all agents as one team, as "
        f"env.teams: {{all: [...]}}. If they are opponents, set train_teams: "
        f"[{', '.join(env.teams)}], with the team to score first."
    ]


def _fixed_runtime(spec: EnvSpec, written: Written) -> Runtime:
    try:
        return runtime_for(spec)
    except ConfigError as error:
        names = (part for name in written.names for part in name.split(".")[1:])
        if missing := [x for x in names if f"'{x}'" in error.problem and x not in spec.kwargs]:
            where = "the wrapper's kwargs" if "wrappers" in error.key else "env.kwargs"
            mend = f"Scoring needs a fixed environment, so give {missing[0]} in {where} too."
            raise ConfigError(f"{error.problem}. {mend}", error.key) from None
        raise


def workers_for(
    run: Run, *envs: Environment, between_calls: Callable[[], None] = lambda: None
) -> Workers:
    """Start a worker for each core, if any environment's copies share processes."""
    are_shared = any(env.shares_workers for env in envs)
    count = machine.usable_cores() if are_shared else 0
    return Workers(count, to_seconds(run.env_timeout), between_calls)


def episode_limit(max_steps: int | None) -> int:
    return max_steps or _EPISODE_LIMIT


def objective_for(settings: Eval) -> Objective:
    bounds = tuple(Bound(name, x.min, x.max) for name, x in sorted(settings.constraints.items()))
    scoring = settings.mode, str(settings.rank_by), settings.metric, settings.aggregate
    return Objective(*scoring, settings.recorded, bounds)


def training_on(
    env: Environment, experiment: Experiment, opponent: TrainedOpponent | None
) -> Environment:
    """`env`, as the experiment's policies play it."""
    return _match(experiment, env, experiment.train_teams or [], opponent)


def scoring_on(
    env: Environment, experiment: Experiment, opponent: TrainedOpponent | None
) -> Scoring:
    """How the experiment scores on `env`. Only the first trained team plays by its policies."""
    settings = experiment.eval
    _check_script(experiment, env)
    match = _match(experiment, env, (experiment.train_teams or [])[:1], opponent)
    limit = settings.max_steps or episode_limit(env.max_steps)
    return Scoring(match, settings.episodes, settings.deterministic, limit, settings.info_keys)


def _match(
    experiment: Experiment, env: Environment, playing: list[str], trained: TrainedOpponent | None
) -> Environment:
    if not env.teams:
        return env
    with under("eval", "opponent"):
        opponent = trained or str(experiment.eval.opponent)
        return env.with_policies(playing, str(experiment.policies), opponent)


def _check_script(experiment: Experiment, env: Environment) -> None:
    if experiment.eval.opponent == "scripted":
        with under("eval", "opponent"):
            env.check_scripted_opponent()


def with_teams(experiment: Experiment, env: Environment) -> Experiment:
    """With the defaults of `policies`, `train_teams` and `eval.opponent` filled in."""
    settings = {
        ("policies",): experiment.policies,
        ("train_teams",): experiment.train_teams,
        ("eval", "opponent"): experiment.eval.opponent,
    }
    for key, value in settings.items():
        if value and not env.teams:
            raise ConfigError("has no effect, as the environment has one agent. Remove it.", key)
    if experiment.eval.opponent and len(env.teams) == 1:
        raise ConfigError("has no effect, as there is one team. Remove it.", ("eval", "opponent"))
    if not env.teams:
        return experiment
    with under("train_teams"):
        trained = [to_option(name, [*env.teams]) for name in experiment.train_teams or env.teams]
    opponent = experiment.eval.opponent or ("random" if len(env.teams) > 1 else None)
    filled = {
        "policies": experiment.policies or "team",
        "train_teams": list(dict.fromkeys(trained)),
        "eval": experiment.eval.model_copy(update={"opponent": opponent}),
    }
    return experiment.model_copy(update=filled)
