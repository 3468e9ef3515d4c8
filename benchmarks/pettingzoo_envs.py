"""PettingZoo's environments. It needs magent2, mpe2 and pymunk beside the pettingzoo extra."""

import json
import threading
from contextlib import closing, suppress

import harness
import numpy as np
import psutil
from battle import INDEPENDENT
from harness import figure

MAGENT = "magent2.environments.battle_v4:parallel_env"
SPREAD = "mpe2.simple_spread_v4:parallel_env"
PUBLIC = {
    SPREAD: {},
    "mpe2.simple_speaker_listener_v4:parallel_env": {},
    "mpe2.simple_tag_v4:parallel_env": {"continuous_actions": True},
    "pettingzoo.sisl.pursuit_v6:parallel_env": {"max_cycles": 60},
    "pettingzoo.butterfly.knights_archers_zombies_v11:parallel_env": {"max_cycles": 300},
    "pettingzoo.classic.rps_v2:env": {},
    MAGENT: {"map_size": 12, "max_cycles": 100},
}


def through_workers(env, seed):
    """One episode of random actions: what each agent was given to do, and each one's return."""
    from jaxtune.envs.host.vector import VectorEnv
    from jaxtune.envs.host.workers import Workers
    from jaxtune.envs.masks import random_action

    agent_spaces, rng, one = env.agent_spaces, np.random.default_rng(seed), np.ones((1, 1), bool)
    seated, played, returns = env.with_policies([*env.teams], "shared", "random"), [], 0
    with (
        closing(Workers(1, 60)) as workers,
        closing(VectorEnv(workers, seated, (1, 1), resets=False)) as envs,
    ):
        envs.send(None, one, np.full((1, 1), seed))
        assert envs.receive().fresh.all()
        while not envs.step.truncated.any():
            for seat, own in enumerate(agent_spaces.spaces):
                mask = own.mask_for_learner(None, np, ())
                envs.actions[0, 0, seat] = random_action(
                    agent_spaces.common, rng, mask, as_chosen=True
                )
            chosen = zip(
                agent_spaces.names, agent_spaces.spaces, envs.actions[0, 0].copy(), strict=True
            )
            played.append({name: own.act_in_python(x)[()] for name, own, x in chosen})
            envs.send(one)
            assert envs.receive().fresh.all()
            returns += envs.step.reward[0, 0].astype(float)
    return played, returns


def same_returns():
    from jaxtune.config.schema import EnvSpec
    from jaxtune.task.runtimes.choosing import runtime_for

    for name, kwargs in PUBLIC.items():
        env, worst = runtime_for(EnvSpec(id=name, kwargs=kwargs)).env, 0
        for seed in range(3):
            (played, ours), plain = through_workers(env, seed), env.factory.make()
            plain.reset(seed=seed)
            if name == MAGENT:  # its first step is wrong without this
                plain.team_sizes = [*env.teams.values()]
            theirs = np.zeros(len(ours))
            for actions in played:
                rewards = plain.step({agent: actions[agent] for agent in plain.agents})[1]
                theirs += [rewards.get(agent, 0) for agent in env.agent_spaces.names]
            assert not plain.agents
            worst = max(worst, abs(ours - theirs).max() / max(abs(theirs).max(), 1))
        harness.must_agree(name.partition(":")[0][-50:], worst, 1e-6)


def sweep(experiment, *overrides):
    path = harness.scratch_folder() / "x.yaml"
    path.write_text(json.dumps(experiment))
    return harness.sweep(path, *overrides).output


def cooperation():
    hparams = {"n_envs": 8, "n_steps": 50, "batch_size": 400, "n_epochs": 8, "gamma": 0.9}
    hparams |= {"norm_obs": True, "norm_reward": True, "learning_rate": 2e-3}
    env = {"id": "mpe2.simple_speaker_listener_v4:parallel_env"}
    env["teams"] = {"all": ["speaker_0", "listener_0"]}
    keys = {
        "env": env,
        "policies": "independent",
        "total_steps": 60_000,
        "hparams": hparams,
        "eval": {"every": 10**9},
    }
    trained = sweep(keys).evaluate(episodes=200)
    random = sweep(keys, "total_steps=400", "hparams.learning_rate=0", "eval.deterministic=false")
    for name, scores in [("trained", trained), ("at random", random.evaluate(episodes=200))]:
        figure(
            f"speaker and listener, {name}",
            f"{scores.mean:.1f} ({scores.low:.1f} to {scores.high:.1f})",
        )


def independent_learners():
    peak, done = [0], threading.Event()

    def watch():
        while not done.wait(0.5):
            with suppress(psutil.Error):
                processes = psutil.Process().children(recursive=True)
                peak[0] = max(peak[0], sum(each.memory_info().rss for each in processes))

    threading.Thread(target=watch, daemon=True).start()
    run = harness.sweep(INDEPENDENT, f"env.id={MAGENT}", "train_teams=[red, blue]")
    done.set()
    job = run.output.best.hparams | {"map_size": 40, "updates": 3}
    theirs = min(harness.peer("magent", "torch_battle.py", job).output[1:]) * 8
    ours = run.output.summary["train_seconds"]
    figure("128 learners on MAgent2, and PyTorch", f"{ours:.0f} s and {theirs:.0f} s")
    figure("memory of all processes", f"{peak[0] / 1e9:.1f} GB")


def transfer():
    """A team that learnt on Battle, and one that acts at random, on MAgent2's own."""
    team = harness.HERE / "workloads" / "battle_team.yaml"
    scoring = f"eval.env={{id: '{MAGENT}', kwargs: {{map_size: 16, max_cycles: 100}}}}"
    at_random = "total_steps=1", "hparams.learning_rate=0", "eval.deterministic=false"
    for name, changes in [("trained on Battle", ()), ("at random", at_random)]:
        result = harness.sweep(team, scoring, "eval.episodes=32", "eval.every=1e9", *changes).output
        figure(f"{name}: return on MAgent2", f"{result.best.score:.2f}")


if __name__ == "__main__":
    harness.run_parts(
        __doc__, "PettingZoo", same_returns, cooperation, independent_learners, transfer
    )
