"""From an experiment to a study: checked, drawn and planned, with nothing compiled or written."""

import importlib.util
import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path

from jaxtune.config.references import anchored, is_reference, resolve
from jaxtune.config.schema import Algorithm, Experiment, default_name, parse_experiment
from jaxtune.config.source import Source
from jaxtune.config.writing import as_data
from jaxtune.core import VERSION
from jaxtune.core.arrays import ceil_div
from jaxtune.core.errors import ConfigError, under
from jaxtune.core.hyperparameters import by_name, rollout_length
from jaxtune.core.parsing import shown
from jaxtune.core.types import JsonObject
from jaxtune.engine.devices import distributed
from jaxtune.engine.layout import VMAP
from jaxtune.engine.member import PlayedEnv, Scoring
from jaxtune.engine.memory import MemoryLimit
from jaxtune.engine.policies import Policies
from jaxtune.envs.packing import has_bytes
from jaxtune.envs.spaces import Box
from jaxtune.gpu.cards import Card
from jaxtune.learners.off_policy import OffPolicy
from jaxtune.learners.protocol import Learner, takes_masks
from jaxtune.learners.registry import LEARNERS
from jaxtune.search.checked_sampler import CheckedSampler
from jaxtune.search.checked_scheduler import CheckedScheduler
from jaxtune.search.samplers import auto
from jaxtune.search.samplers.warm_start import EarlierRun
from jaxtune.setup.cohorts import CohortPlanner
from jaxtune.setup.conventions import Conventions
from jaxtune.setup.draws import (
    count_trials,
    first_draws,
    with_stand_ins,
    within_the_samplers_grid,
)
from jaxtune.setup.earlier_runs import with_earlier_runs
from jaxtune.setup.first_agent import FirstAgent, first_agent
from jaxtune.setup.hardware import Hardware, hardware_for
from jaxtune.setup.manifest import (
    check_all_agree,
    check_resumes,
    manifest_of,
)
from jaxtune.setup.planning import plan_cohorts
from jaxtune.setup.resuming import Resuming
from jaxtune.setup.sizes import (
    ready_for_timing,
    warn_of_odd_sizes,
    with_sizes,
    without_budget,
)
from jaxtune.setup.study import BudgetNotes, Sizes, Study
from jaxtune.setup.task_digest import Task
from jaxtune.setup.written_hparams import written_hparams
from jaxtune.space.search_space import SearchSpace
from jaxtune.store.csv_files import FIXED_COLUMNS
from jaxtune.task.checks import Masking, check_before_training
from jaxtune.task.environments import Environments, set_up

_EVALUATIONS = 10


def prepare(
    source: Source,
    stored: JsonObject | None = None,
    room: MemoryLimit | None = None,
    card: Card | None = None,
    out: Path | None = None,
) -> Study:
    """Make the study, or raise ConfigError for anything that would make the run fail or mislead.

    `stored` is the manifest of the run in `out`, which this one resumes. `room` replaces the
    machine's own. With a `card`, the study is planned for that, and can only be compiled.
    """
    with source.locating_errors():
        experiment = _with_anchored_paths(parse_experiment(source.data), source.folder)
        experiment, budget = without_budget(experiment, stored)
        with under("algo"):
            algo, learner = _learner_of(experiment.algo)
        experiment = _with_masking_on_top(experiment, learner)
        resuming = Resuming(experiment, stored)
        experiment = resuming.with_stored_defaults(experiment)
        experiment, agent = _with_first_agent(experiment, learner, source.folder, stored, out)
        own, of_env = written_hparams(experiment, learner, stored, agent)
        space = SearchSpace(learner.hyperparameters, *own)
        if not of_env.names:  # too many are refused before an environment is made
            count_trials(experiment, space)

        resuming.note_defaults(experiment, learner, agent)
        task = Task(experiment, source.folder, learner, own, of_env)
        resuming.compare(task)

        hardware = hardware_for(experiment.run, card)
        hardware = replace(hardware, room=room or hardware.room)
        sources = stored["mask_sources"] if stored else None
        masking = Masking(experiment.mask_actions, takes_masks(learner), sources)
        check = partial(
            check_before_training, run=experiment.run, is_resumed=bool(stored), masking=masking
        )
        experiment, envs = set_up(experiment, source.folder, check, of_env, is_resumed=bool(stored))
        task.begin(stored["task"] if stored else None)
        space = SearchSpace(
            [*learner.hyperparameters, *envs.declarations],
            own.hparams | of_env.hparams,
            [a | b for a, b in zip(own.include, of_env.include, strict=True)],
        )
        trials = count_trials(experiment, space)
        if agent:
            agent.check(space, envs.fixed)
        if isinstance(learner, type) and issubclass(learner, OffPolicy):
            _check_off_policy(learner, space, envs.fixed, experiment.total_steps)
        space.refuse_settings_without_effect(isinstance(envs.fixed.spaces.action, Box))
        _check_needs(experiment, learner, envs.fixed, envs.scoring, hardware)

        every = experiment.eval.every or ceil_div(experiment.total_steps, _EVALUATIONS)
        filled = {
            "name": experiment.name or default_name(source.path.stem if source.path else ""),
            "algo": algo,
            "trials": trials,
            "hparams": space.forms,
            "include": space.included,
            "eval": experiment.eval.model_copy(update={"every": every}),
        }
        experiment = experiment.model_copy(update=filled)
        experiment = within_the_samplers_grid(experiment, space, stored, has_budget=bool(budget))
        experiment, earlier, warnings = with_earlier_runs(experiment, space, source.folder, stored)
        envs = envs._replace(warnings=envs.warnings + warnings)
        record = partial(resuming.record, task, agent)
        plan = partial(
            _study, learner, space, envs, hardware, agent, earlier, stored, budget, record
        )
        if budget and not stored:
            can_be_wide = hardware.plan_name == VMAP and not envs.fixed.on_host
            return _to_be_timed(plan, ready_for_timing(experiment, space, can_be_wide), space)
        study = plan(experiment)
    warn_of_odd_sizes(study)
    return study


def _study(
    learner: type[Learner],
    space: SearchSpace,
    envs: Environments,
    hardware: Hardware,
    agent: FirstAgent | None,
    earlier: list[EarlierRun],
    stored: JsonObject | None,
    budget: BudgetNotes | None,
    record: Callable[[Experiment, JsonObject], JsonObject],
    experiment: Experiment,
) -> Study:
    """The part of preparing that depends on the number of trials."""
    trials = experiment.trials or 0
    experiment, sampler, scheduler = algorithms_of(experiment, space, earlier)
    written = as_data(experiment)
    if stored:
        check_resumes(written, space, scheduler, stored)
    digests = record(experiment, written)
    warnings = envs.warnings + list(dict.fromkeys(digests["accepted"]))

    draws = first_draws(sampler, space, trials, stored)
    configs = with_stand_ins(draws, space, trials, experiment.seed)
    first_wave = configs[: len(space.included) + [*sampler.spec.wave_sizes, trials][0]]
    conventions = Conventions.of(stored, agent.notes if agent else None)
    planner_for = partial(
        CohortPlanner,
        learner,
        envs,
        hardware,
        agent is not None,
        experiment.total_steps,
        conventions=conventions,
    )
    cohorts = plan_cohorts(
        planner_for, space, first_wave, experiment.seeds, sampler, scheduler, hardware
    )
    parts = space, sampler, scheduler, draws, configs, hardware, cohorts, warnings
    study = Study(experiment, written, digests, *parts, stored, budget, first_agent=agent)
    for cohort in cohorts:
        study.first_agent_of(cohort)  # which refuses one that does not fit
    if scheduler.stops and len(study.waves[0]) < 2:
        problem = "needs at least 2 trials at a time, to choose between. Raise trials."
        raise ConfigError(problem, ("scheduler",))
    _check_columns(study)
    return study


def _to_be_timed(
    plan: Callable[[Experiment], Study], experiment: Experiment, space: SearchSpace
) -> Study:
    """The study that a budget starts from. A wave has half of the experiment's trials."""
    _, sampler, scheduler = algorithms_of(experiment, space)
    if "scheduler" not in experiment.model_fields_set:  # every size is priced with this one
        experiment = experiment.model_copy(update={"scheduler": scheduler.spec})
    learns, grid = sampler.uses_history, space.grid_size

    def plan_anew(sizes: Sizes) -> Study:
        # Only `auto` takes no wave to mean that all trials are drawn at once.
        has_waves = learns and (len(sizes.waves) > 1 or not auto.is_named_by(experiment.search))
        try:
            return replace(plan(with_sizes(experiment, sizes, has_waves)), plan_anew=plan_anew)
        except ConfigError as error:
            fewer = 2 * sizes.waves[0] // (3 * grid) * grid
            is_too_wide = scheduler.clones and error.key == ("run", "max_memory")
            if not is_too_wide or fewer < scheduler.fewest_trials:
                raise
            return plan_anew(sizes._replace(waves=[fewer]))

    half = max((experiment.trials or 0) // 2, grid * ceil_div(scheduler.fewest_trials, grid))
    return plan_anew(Sizes([half, half] if learns else [half], experiment.validation))


def prepare_alike(
    source: Source, stored: JsonObject | None, card: Card | None, out: Path | None
) -> Study:
    """`prepare`, such that all processes of the run have the same study, or none has."""
    with distributed.together():
        study = prepare(source, stored, card=card, out=out)
    if distributed.size() == 1:
        return study
    manifest = manifest_of(study, study.draws)
    manifest["task"] = {**manifest["task"], "data": None}  # each machine may have logs of its own
    versions = {"jaxtune": VERSION, "jax": version("jax")}
    check_all_agree(distributed.all_gather({**manifest.pop("experiment"), **manifest, **versions}))
    room = study.hardware.room
    limits, on_hosts = zip(*distributed.all_gather([room.limit, room.on_host]), strict=True)
    least = replace(room, limit=min(limits), on_host=min(on_hosts))
    with distributed.together():
        return study if room == least else prepare(source, stored, least, out=out)


def _with_masking_on_top(experiment: Experiment, learner: type[Learner]) -> Experiment:
    """`mask_actions` may also be written under `hparams`, as it is a choice of MaskablePPO's."""
    key, hparams = "mask_actions", dict(experiment.hparams)
    if key not in hparams or key in by_name(learner.hyperparameters):
        return experiment
    with under("hparams"):
        if key in experiment.model_fields_set:
            raise ConfigError("is also set at the top of the experiment. Remove one.", (key,))
        checked = parse_experiment({"env": None, "total_steps": 1, key: hparams.pop(key)})
    return experiment.model_copy(update={"hparams": hparams, key: checked.mask_actions})


def _with_first_agent(
    experiment: Experiment,
    learner: type[Learner],
    start: Path,
    stored: JsonObject | None,
    out: Path | None,
) -> tuple[Experiment, FirstAgent | None]:
    if experiment.init_from is None:
        return experiment, None
    resumed = (out, stored["experiment"]["init_from"]) if stored and out else None
    origin, agent = first_agent(experiment.init_from, learner, start, resumed)
    return experiment.model_copy(update={"init_from": origin}), agent


def algorithms_of(
    experiment: Experiment, space: SearchSpace, earlier: Sequence[EarlierRun] = ()
) -> tuple[Experiment, CheckedSampler, CheckedScheduler]:
    """The sampler and the scheduler, and the experiment with their defaults filled in."""
    trials = experiment.trials or 0
    with under("scheduler"):
        scheduler = CheckedScheduler(auto.with_halving(experiment, space, trials), space)
    with under("search"):
        search = auto.with_waves(experiment.search, space, trials, scheduler.clones)
        sampler = CheckedSampler(search, space, trials, experiment.seed, experiment.algo, earlier)
    if sampler.uses_history and scheduler.clones:
        raise ConfigError(
            f"under {scheduler.name} all trials start together, so {sampler.name} has no results "
            "to learn from. Use sobol, or halving.",
            ("search",),
        )
    rank_by = experiment.eval.rank_by or ("last" if scheduler.clones else "curve")
    scoring = experiment.eval.model_copy(update={"rank_by": rank_by})
    filled = {"search": sampler.spec, "scheduler": scheduler.spec, "eval": scoring}
    return experiment.model_copy(update=filled), sampler, scheduler


def _check_needs(
    experiment: Experiment,
    learner: type[Learner],
    env: PlayedEnv,
    scoring: Scoring,
    hardware: Hardware,
) -> None:
    """Refuse what this learner, this installation or these machines cannot do."""
    if hardware.processes > 1 and (env.on_host or scoring.env.on_host):
        problem = "a Python environment cannot span machines. Use one, or port it to JAX."
        raise ConfigError(problem, ("env",) if env.on_host else ("eval", "env"))
    if experiment.run.tensorboard and not importlib.util.find_spec("tensorboardX"):
        problem = 'tensorboardX is not installed. In the clone, run: pip install ".[tensorboard]"'
        raise ConfigError(problem, ("run", "tensorboard"))
    if env.teams and "alive" not in inspect.signature(learner.init).parameters:
        problem = "this learner's init takes no `alive`, so it would learn from dead agents."
        raise ConfigError(f"{problem} See jaxtune.Learner, or use ppo or a2c.", ("algo",))


def _check_off_policy(
    learner: type[OffPolicy], space: SearchSpace, env: PlayedEnv, total_steps: int
) -> None:
    with under("algo"):
        learner.check_actions(env.spaces.chosen)
    if min(space.reach("learning_starts")) >= total_steps:
        problem = f"is not below total_steps ({total_steps:,}), so nothing would be learnt."
        raise ConfigError(f"{problem} Lower it.", ("hparams", "learning_starts"))
    history = max(space.reach("frame_stack")) + has_bytes(env.spaces.observed)
    seats = Policies.of(env.agent_axis).seats
    if min(space.reach("buffer_size")) < (least := history * seats * max(space.reach("n_envs"))):
        problem = f"must be at least {least:,}, to hold one transition of each environment."
        raise ConfigError(problem, ("hparams", "buffer_size"))
    is_aimed = "target_entropy" in space.declared and space.reach("target_entropy") != ["auto"]
    if is_aimed and not any(isinstance(weight, str) for weight in space.reach("ent_coef")):
        problem = "has no effect unless ent_coef is auto. Set that, or remove it."
        raise ConfigError(problem, ("hparams", "target_entropy"))


def _check_columns(study: Study) -> None:
    losses, varied = set(study.loss_names), set(study.space.varied)
    if taken := ((losses | varied) & FIXED_COLUMNS) | (losses & varied):
        problem = f"the results already have a column called {min(taken)}."
        raise ConfigError(f"{problem} Rename the learner's hyperparameter or loss.", ("algo",))


def _with_anchored_paths(experiment: Experiment, folder: Path) -> Experiment:
    def anchor(value: object, *key: str | int) -> object:
        with under(*key):
            if isinstance(value, Algorithm):
                return value.model_copy(update={"type": anchored(value.type, folder)})
            if isinstance(value, dict):
                return {name: anchor(item, name) for name, item in value.items()}
            if isinstance(value, list):
                return [anchor(item, nth) for nth, item in enumerate(value)]
            return anchored(value, folder)

    given = experiment.model_fields_set  # which must stay so, as some defaults depend on it
    keys = [key for key in ("algo", "hparams", "include", "search", "scheduler") if key in given]
    return experiment.model_copy(
        update={key: anchor(getattr(experiment, key), key) for key in keys}
    )


def _learner_of(algo: object) -> tuple[object, type[Learner]]:
    """The name to write for `algo`, and its class."""
    if isinstance(algo, str) and not is_reference(algo):
        if algo.strip().lower() not in LEARNERS:
            raise ConfigError(
                f"{shown(algo)} is not an option. Choose from {', '.join(LEARNERS)}, or name a "
                "learner of your own as file.py:object."
            )
        algo = LEARNERS[algo.strip().lower()]
    learner = resolve(algo)
    kinds = {declared.name: declared.kind for declared in getattr(learner, "hyperparameters", ())}
    if not callable(learner) or not kinds:
        raise ConfigError(
            f"expected a name such as ppo or a jaxtune.Learner class, got {shown(learner)}."
        )
    length = rollout_length(by_name(learner.hyperparameters))
    if (kinds.get("n_envs"), kinds.get(length)) != ("structure", "loop"):
        raise ConfigError("a learner must declare n_envs as a structure and n_steps as a loop.")
    if getattr(learner, "uses_replay", False) and kinds.get("buffer_size") != "loop":
        raise ConfigError("a learner that uses replay must declare buffer_size as a loop.")
    return next((name for name, known in LEARNERS.items() if known is learner), algo), learner
