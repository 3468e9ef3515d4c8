"""Searching a shaped reward, and fine-tuning a trained agent on other physics."""

import harness
import numpy as np

CAR = harness.EXPERIMENTS / "shaped_car.yaml"
PENDULUM = harness.EXPERIMENTS / "ppo_pendulum.yaml"
MASS, MARK = 1.6, -250


def shaped_reward(verdicts):
    shaped = harness.sweep(CAR, "validate=auto").output
    plain = harness.sweep(CAR, "hparams.env.bonus=0").output
    verdicts.figure("the winner's bonus", f"{shaped.best.hparams['env']['bonus']:.3g}")
    verdicts.figure(
        "retrained", "{mean:.1f} ({low:.1f} to {high:.1f})".format(**shaped.best.validation)
    )
    scores = shaped.evaluate(env="MountainCar-v0")
    verdicts.figure("best agent on gymnax's own MountainCar-v0", f"{scores.mean:.1f}")
    verdicts.check(
        "its episodes that reach the goal", np.mean(np.array(scores.lengths) < 200), at_least=0.95
    )
    verdicts.check(
        "best evaluation of any unshaped trial", plain.metrics["score"].max(), at_most=-200
    )
    verdicts.check("programs", shaped.summary["programs"], at_most=1)


def speed(verdicts):
    """Beside the same run with the bonus in the constructor. They take turns."""
    cache, longer = harness.scratch_folder(), "total_steps=204_800"
    kinds = [longer], [longer, "hparams.env=null", "env.kwargs.bonus=30.0"]
    runs = [[harness.sweep(CAR, *kind, cache=cache) for kind in kinds] for _ in range(3)]
    searched, fixed = (max(map(harness.steps_per_second, its)) for its in zip(*runs, strict=True))
    verdicts.figure("steps a second, searched and fixed", f"{searched:,.0f} and {fixed:,.0f}")
    verdicts.check("their ratio", searched / fixed, at_least=0.9)


def fine_tuning(verdicts):
    source = harness.sweep(PENDULUM).output
    before = source.evaluate(env={"params": {"m": MASS}}).mean
    verdicts.figure(
        "the source, on its own and on the heavier pendulum",
        f"{source.evaluate().mean:.0f} and {before:.0f}",
    )
    verdicts.check("it misses the mark there", before, at_most=MARK)
    needed = {}
    for name, start in {"anew": (), "fine-tuned": (f"init_from={source.path}",)}.items():
        keys = f"env.params.m={MASS}", "eval.every=4096", "seed=1", *start
        rows = harness.sweep(PENDULUM, *keys).output.metrics
        first = rows["step"].where(rows["score"] >= MARK, np.inf).groupby(rows["seed"]).min()
        verdicts.figure(f"{name}: each seed's steps to {MARK}", first.tolist())
        needed[name] = first.median()
    verdicts.check("the medians' ratio", needed["fine-tuned"] / needed["anew"], at_most=1)


if __name__ == "__main__":
    harness.run_parts(__doc__, "Shaping and fine-tuning", shaped_reward, speed, fine_tuning)
