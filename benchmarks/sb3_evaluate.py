"""Stable-Baselines3's evaluate_policy runs a jaxtune policy on Gymnasium's own CartPole."""

import subprocess

import harness

SCRIPT = """
import sys, gymnasium, jaxtune
from stable_baselines3.common.evaluation import evaluate_policy
policy = jaxtune.load(sys.argv[1]).policy()
print(evaluate_policy(policy, gymnasium.make("CartPole-v1"), n_eval_episodes=100, warn=False)[0])
"""


def main():
    harness.heading("A loaded policy in Stable-Baselines3")
    result = harness.sweep(
        harness.EXPERIMENTS / "ppo_cartpole.yaml", "hparams.norm_obs=true"
    ).output
    python = harness.peer_python("sb3-with-jaxtune")
    subprocess.run([python, "-m", "pip", "install", "-q", harness.HERE.parent], check=True)
    verdicts = harness.Verdicts()
    mean = float(harness.timed([python, "-c", SCRIPT, result.path]).output)
    verdicts.check("mean return over 100 episodes", mean, at_least=475)
    verdicts.exit()


if __name__ == "__main__":
    main()
