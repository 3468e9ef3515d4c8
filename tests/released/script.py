"""A program written against 0.1.0, which uses every public name. Never edit this file.

Usage: script.py PLAN. It writes in the working folder, and its last line is JSON of its scores.
"""

import json
import sys
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import own_code

import jaxtune as jt

RUN = {"plan": sys.argv[1], "devices": 1}
COMMON = {"total_steps": 96, "run": RUN, "quiet": True, "eval": {"every": 48, "episodes": 3}}
SMALL = {"n_envs": 2, "n_steps": 8, "n_epochs": 2, "batch_size": 8, "net_arch": [4]}
warnings.filterwarnings("ignore", "a member ends at a whole rollout", jt.JaxtuneWarning)
scores = {}

# A learner and an environment of one's own, under PBT.
seen = []
result = jt.tune(
    {"env": own_code.Windy, "algo": own_code.Regression, "space": "default", "trials": 4},
    hparams={"learning_rate": jt.Range(0.05, 0.5, log=True), "tolerance": jt.Choice([0, 0.1])},
    scheduler=jt.PBT(interval=48, quantile=0.25, resample_probability=0.5, factors=(0.8, 1.2)),
    validate={"top": 2, "seeds": 2},
    callbacks=[seen.append],
    out="own",
    **COMMON,
)
assert isinstance(result, jt.Result)
assert sum(map(len, seen)) == len(result.metrics)
assert len(result.lineage) == 1
best, agent = result.best, result.best_agent
assert best.validation is not None
assert set(result.varied) <= set(best.hparams)
assert result.members["score"].max() == agent.score
assert (best.seed, agent.seed) == (0, 0)
assert best.score == result.members["score"][best.trial]
loaded = jt.load(result.path)
assert loaded.summary["status"] == "finished"
assert len(loaded.trials) == len(loaded.validation) == 4
policy = result.policy(trial=agent.trial, seed=0)
action, state = policy.predict([1.0, -1.0], state=None, episode_start=True, deterministic=True)
scores["own"] = [*result.metrics["score"], *result.metrics["passes"], *result.validation["score"]]
scores["action"] = policy.predict([1.0, -1.0], state, False, True)[0].tolist()
plot = result.plot
figures = [plot.curves(), plot.family_tree(), plot.time()]

# A subclass of PPO, with a network of one's own, on many agents, under halving.
result = jt.tune(
    env=own_code.Choir(),
    algo=own_code.DecayingPPO,
    policies="team",
    trials=16,
    hparams=SMALL
    | {
        "network": own_code.Features,
        "learning_rate": jt.Schedule({0: 0.1, 48: 0.05}),
        "gamma": jt.Range(0.5, 0.9, step=0.1),
        "ent_coef": jt.Range(0, 0.1),
        "vf_coef": jt.Grid([0.1, 1]),
        "gae_lambda": jt.Grid([0.5, 1]),
    },
    scheduler=jt.Halving(factor=2, min_steps=48),
    validate=None,
    out="choir",
    **COMMON,
)
scores["choir"] = [*result.metrics["score"], *result.metrics["value_loss"]]
scores["note"] = (
    result.policy(agent=2).predict({"note": [1], "beat": 0}, None, None, True)[0].tolist()
)
plot = result.plot
figures += [plot.score("gamma"), plot.heat_map(), plot.parallel(), plot.schedule("learning_rate")]
figures.append(plot.importances())
assert len(result.to_optuna(storage=None, study_name="choir").trials) == 16

# A2C as a class, under PB2.
result = jt.tune(
    env=own_code.Buttons,
    algo=jt.A2C,
    trials=16,
    hparams={"n_envs": 2, "n_steps": 4, "net_arch": [], "learning_rate": jt.Range(1e-4, 0.1)}
    | {"ent_coef": jt.Range(0, 1)},
    scheduler=jt.PB2(interval=48, quantile=0.25, window=16, burn_in=0, mutate=["learning_rate"]),
    validate=None,
    out="buttons",
    **COMMON,
)
assert result.best.score == 2
assert all(figure.data for figure in figures)
try:
    jt.load("nowhere")
except jt.ConfigError:
    pass
else:
    sys.exit("a folder that is missing was loaded")

# The parts, in a loop of one's own.
learner = jt.PPO(jt.Box(-1, 1, (2,)), jt.Discrete(2, start=0), tile=4, **SMALL | {"n_steps": 2})
hp, key, obs, never = learner.hparams, jax.random.key(0), jnp.eye(2), jnp.zeros(2, bool)


@jax.jit
def one_update():
    agent, memory, rows = learner.init(key, hp, obs), learner.initial_memory(2), []
    for t in range(2):
        action, memory, note = learner.act(agent, hp, memory, obs, jax.random.fold_in(key, t))
        step = jt.Transition(1.0 * action, never, never, t == 1, obs, obs, None, None)
        agent, memory, row = learner.observe(agent, hp, memory, note, step)
        rows.append(row)
    rollout = jax.tree.map(lambda *rows: jnp.stack(rows), *rows)
    reviewed, _ = learner.review(agent, hp, rollout, learner.begin_review(agent, hp))
    update = learner.begin_update(agent, hp, key, 1.0)
    for piece in range(learner.n_pieces(hp)):
        agent, update = learner.learn(agent, hp, rollout, reviewed, update, piece)
    return update.losses


scores["losses"] = np.asarray(one_update()).tolist()
assert len(scores["losses"]) == len(learner.loss_names)
agents, values, donors = jt.pbt_step(
    key,
    jnp.arange(4.0),
    jnp.arange(4),
    {"rate": jnp.array([0.1, 0.2, 0.3, 0.4])},
    {"rate": jt.Range(0.01, 1)},
    quantile=0.25,
    resample_probability=0,
    factors=(2,),
    mode="max",
)
assert agents.tolist() == donors.tolist() == [3, 1, 2, 3]
scores["rates"] = values["rate"].tolist()

print(json.dumps(scores))
