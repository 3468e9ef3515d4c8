"""A researcher's own ideas: a training function's speed, rejax's, MAPPO and a trained opponent."""

import statistics

import harness
from harness import EXPERIMENTS, figure
from scipy import stats

PLAIN = EXPERIMENTS / "plain_ppo.yaml"
BATTLE = harness.HERE / "workloads" / "battle_team.yaml"
SPREAD = harness.HERE / "workloads" / "spread.yaml"
PAIRS, TRIES = 3, 5


def seconds_of_own_vmap(job, cache):
    for _ in range(TRIES):
        if seconds := harness.peer(None, "own_vmap.py", job, cache).output["seconds"]:
            return seconds
        figure("its own vmap", "hung, and is run again")
    raise harness.Failed("its own vmap hangs on this machine")


def plain_function():
    """In turns, so that both meet the same load."""
    cache, ratios = harness.scratch_folder(), []
    for _ in range(PAIRS):
        result = harness.sweep(PLAIN, "search=sobol", cache=cache).output
        job = {"file": str(EXPERIMENTS / "plain_ppo.py"), "configs": harness.configs_of(result)}
        ours = result.summary["train_seconds"]
        own = seconds_of_own_vmap(job, cache)
        ratios.append(own / ours)
        figure("32 trials: jaxtune; its own vmap", f"{ours:.1f} s; {own:.1f} s")
    figure("speed beside its own vmap, median", f"{statistics.median(ratios):.2f}×")


def rejax():
    found = harness.peer("rejax", "rejax_function.py", {"out": str(harness.scratch_folder())})
    figure("rejax's PPO.train, 16 trials: programs", found.output["programs"])
    figure(
        "the worst trial, and the winner on new seeds",
        "{worst:.0f}, {best:.0f}".format_map(found.output),
    )
    figure("whole script", f"{found.seconds:.0f} s")


def mappo():
    """Each critic gets the same grid. Its best then runs on 8 other seeds."""
    scores = {}
    for critic in ("local", "central"):
        tuned = harness.sweep(SPREAD, f"hparams.critic={critic}").output
        result = harness.sweep(tuned.path / "best.yaml", "seeds=8").output
        scores[critic] = result.members["score"]
        loss = result.metrics.groupby("seed")["value_loss"].last().mean()
        best = ", ".join(f"{name} {tuned.best.hparams[name]}" for name in tuned.varied)
        mean, margin = scores[critic].mean(), stats.t.ppf(0.975, 7) * scores[critic].sem()
        figure(
            f"{critic} critic, {best}",
            f"{mean:.2f} ± {margin:.2f}, value loss {loss:.3f}",
        )
    low, high = stats.ttest_rel(scores["central"], scores["local"]).confidence_interval()
    figure(
        "central less local, paired by seed", f"{(low + high) / 2:.2f} ({low:.2f} to {high:.2f})"
    )


def opponent():
    """Both sides learn in the first run. Each then goes on against that run, or stays as it was."""
    first = harness.sweep(BATTLE, "train_teams=[red, blue]", "total_steps=100000").output
    against = [f"init_from={first.path}", f"eval.opponent={first.path}", "seeds=4", "seed=1"]
    against += ["eval.episodes=100", "eval.every=100000"]
    lengths = {
        "its starting point": ["hparams.learning_rate=0", "total_steps=512"],
        "trained": ["total_steps=100000"],
    }
    for team in ("red", "blue"):
        for name, changes in lengths.items():
            members = harness.sweep(
                BATTLE, *against, f"train_teams=[{team}]", *changes
            ).output.members
            wins = " ".join(f"{100 * rate:.0f}" for rate in members["win_rate"])
            figure(f"{team}, {name}: wins in 100 games on 4 seeds", wins)


if __name__ == "__main__":
    harness.run_parts(__doc__, "Ideas of one's own", plain_function, rejax, mappo, opponent)
