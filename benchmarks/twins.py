"""Which Gymnasium environments compile unchanged, and agree with their source over 10,000 steps."""

import importlib.util
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import harness
from harness import EXPERIMENTS, figure

GYMNASIUMS = (
    *("CartPole-v1", "Pendulum-v1", "Acrobot-v1", "MountainCar-v0", "MountainCarContinuous-v0"),
    *("CliffWalking-v1", "FrozenLake-v1", "Taxi-v4", "Blackjack-v1"),
)


def verdict(env):
    """Whether it compiles, and what `jaxtune check-env` says of that."""
    command = [sys.executable, "-m", "jaxtune", "check-env", env]
    lines = subprocess.run(command, capture_output=True, text=True, check=False).stdout.splitlines()
    told = [line for line in lines if " compil" in line[:20] or line.startswith("FAIL")]
    text = "; ".join(line.partition(": ")[2] for line in told)
    return any(line.startswith("ok") for line in told), text


def check(envs):
    with ThreadPoolExecutor(harness.CORES) as pool:
        verdicts = list(pool.map(verdict, envs))
    for env, (_, text) in zip(envs, verdicts, strict=True):
        figure(env.rpartition("/")[2], text)
    figure("compiled", f"{sum(compiles for compiles, _ in verdicts)} of {len(envs)}")


def packages():
    """It takes gym-anytrading's two as well, if that is installed."""
    envs = [f"gymnasium:{name}" for name in GYMNASIUMS]
    if importlib.util.find_spec("gym_anytrading"):
        envs += [f"gymnasium:gym_anytrading:{name}-v0" for name in ("stocks", "forex")]
    check([*envs, f"{EXPERIMENTS}/trading_pandas.py:Trading"])


def as_users_write():
    """A model wrote these in the styles of several kinds of user, knowing nothing of jaxtune."""
    check([f"{file}:Env" for file in sorted((harness.HERE / "workloads" / "users").glob("*.py"))])


if __name__ == "__main__":
    harness.run_parts(__doc__, "Compiling Gymnasium environments", packages, as_users_write)
