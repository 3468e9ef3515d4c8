"""The kernels, host waits and bytes of one update, counted for an H100, beside rejax's.

It needs JAX's CUDA plugin and ptxas, but no card. Nothing is run, so none of this is a speed.
"""

import os

os.environ["JAX_PLATFORMS"] = "cpu"

import harness
from harness import STANDARD, figure
from off_policy import DQN, SAC
from speed import BREAKOUT

from jaxtune.config.source import Source
from jaxtune.config.writing import as_data
from jaxtune.gpu.cards import CARDS
from jaxtune.gpu.counting import blocks_of
from jaxtune.setup.dry_run_gpu import compiled_for_card
from jaxtune.setup.hardware import hardware_for
from jaxtune.setup.plan import plan_for
from jaxtune.setup.resolve import resolve

H100 = CARDS["h100"]
# rejax's loop over updates is told by its length, which no other loop of its program has.
UPDATES = 97


def ours(name, experiment, *overrides):
    """Returns the plan, its training loop, and the updates in one turn of that loop."""
    source = Source(experiment)
    for override in overrides:
        source.override(override)
    spec = resolve(source)
    plan = plan_for(spec, hardware_for(spec.experiment.run, H100))
    (cohort,) = plan.cohorts
    loop, updates, _ = cohort.blueprint.driver.kernels(compiled_for_card(plan, cohort))
    figure(f"{name}: jaxtune", told(loop.count))
    return plan, loop, updates


def rejaxs(name, plan, script="rejax_ppo.py"):
    spec = plan.spec
    first = spec.configs[0]
    job = {"env": spec.experiment.env.id, "card": H100.description}
    job["configs"] = [as_data(config) for config in spec.configs]
    job["total_steps"] = UPDATES * first["n_envs"] * first[spec.space.rollout_length]
    blocks = [blocks_of(harness.peer("rejax", script, job).output)]
    while blocks[0].turns != UPDATES:
        blocks = blocks[1:] + blocks[0].inner
    figure(f"{name}: rejax", told(blocks[0].count))


def told(count):
    return f"{count.kernels:,} kernels, {count.waits} waits, {count.bytes / 1e9:.2f} GB"


def standard():
    for members in (1, 32, 2048):
        name = f"standard, {members:,} members"
        rejaxs(name, ours(name, STANDARD, f"trials={members}")[0])


def other_environments():
    for name, experiment, *overrides in [
        ("Acrobot, 256 members", STANDARD, "env=Acrobot-v1", "trials=256"),
        ("Pendulum, 256 members", STANDARD, "env=Pendulum-v1", "trials=256"),
        ("Breakout, 32 members", BREAKOUT),
    ]:
        rejaxs(name, ours(name, experiment, *overrides)[0])


def other_learners():
    for name, experiment, *overrides in [
        ("standard, normalised", STANDARD, "hparams.norm_obs=true", "hparams.norm_reward=true"),
        ("standard, LSTM of 64", STANDARD, "hparams.network=lstm", "hparams.lstm_hidden_size=64"),
        ("Breakout, CNN", BREAKOUT, "hparams.network=cnn"),
        ("a2c_acrobot.yaml", harness.EXPERIMENTS / "a2c_acrobot.yaml"),
        ("battle_independent.yaml", harness.EXPERIMENTS / "battle_independent.yaml"),
    ]:
        ours(name, experiment, *overrides)


def compiled_python():
    grid = harness.EXPERIMENTS / "a2c_trading_grid.yaml"
    ours("a2c_trading_grid.yaml, on the port", grid)
    ours(
        "the same, on the pandas class",
        grid,
        f"env={harness.EXPERIMENTS}/trading_pandas.py:Trading",
    )
    ours("standard, on Gymnasium's CartPole", STANDARD, "env=gymnasium:CartPole-v1")


def off_policy():
    """Each update is one gradient step. rejax's branches are counted once each, and as waits."""
    for workload in (DQN, SAC):
        name = f"{workload.stem}, 32 members"
        larger = "total_steps=1e5", "hparams.buffer_size=1e5"
        plan, loop, updates = ours(name, workload, *larger)
        rejaxs(name, plan, "rejax_off_policy.py")
        (cohort,), count = plan.cohorts, loop.count
        figure(f"{name}: jaxtune, a gradient step", f"{count.kernels / updates:.0f} kernels")
        figure(f"{name}: gradient steps between waits", f"{updates / count.waits:.0f}")
        share = _largest_kernel(loop) / (32 * cohort.footprint.replay)
        figure(f"{name}: largest kernel's bytes, to the buffers'", f"{share:.2f}")


def _largest_kernel(block):
    return max([*block.kernel_bytes, *map(_largest_kernel, block.inner)], default=0)


if __name__ == "__main__":
    harness.run_parts(
        __doc__,
        "Counted for an H100",
        standard,
        other_environments,
        other_learners,
        compiled_python,
        off_policy,
    )
