"""Scoring a stored policy on new episodes, with the engine's own evaluation."""

import jax
import numpy as np

from jaxtune.config.references import anchored
from jaxtune.config.schema import parse_experiment
from jaxtune.config.source import Source
from jaxtune.engine import counter
from jaxtune.engine.evaluation import Evaluator, Played
from jaxtune.engine.member import Member, Scoring, Workload
from jaxtune.envs.protocol import PyTree
from jaxtune.errors import under
from jaxtune.report.text import brief, counted
from jaxtune.store import folder
from jaxtune.store.result import Result, pick_member
from jaxtune.tuning.preparation import env_from
from jaxtune.tuning.scoring import scores_of


def evaluate_member(result: Result, trial: int | None, seed: int | None, episodes: int) -> str:
    trial, seed = pick_member(result, trial, seed)
    source = Source(result.path / folder.CONFIG)
    with source.locating_errors():
        experiment = parse_experiment(source.data)
        with under("env"):
            spec = experiment.env
            env = env_from(spec.model_copy(update={"id": anchored(spec.id, source.folder)}))
    policy, settings = result.policy(trial, seed), experiment.eval
    assert settings.max_steps is not None
    scoring = Scoring(episodes, settings.deterministic, settings.max_steps)
    work = Workload(env, policy._learner, 1, 1, policy._hp, {}, 1, scoring)

    def play(agent: PyTree, env_params: PyTree) -> Played:
        # No member's stream starts from this key, so the episodes played no part in tuning.
        known = {
            "agent": agent,
            "eval_key": jax.random.key(experiment.seed),
            "steps": counter.zero(),
        }
        member = Member(**dict.fromkeys(Member._fields) | known)  # type: ignore[arg-type]
        members = jax.tree.map(lambda x: x[None], member)
        return Evaluator(work, env_params).evaluate(1, members, {}, np.ones(1, bool))  # type: ignore[arg-type]

    played = jax.device_get(jax.jit(play)(policy._agent, env.params))
    measured = played.returns if settings.metric == "return" else played.lengths
    spread = (
        f"{name} {brief(float(getattr(np, name)(measured)))}"
        for name in ("mean", "std", "min", "max")
    )
    lines = [
        f"Trial {trial}, seed {seed}: score {brief(float(scores_of(played, settings)[0]))} "
        f"over {counted(episodes, 'new episode')}.",
        f"Episode {settings.metric}: {', '.join(spread)}.",
    ]
    if played.cut.any():
        lines.append(f"{played.cut.sum():,} were cut short at {settings.max_steps:,} steps.")
    return "\n".join(lines)
