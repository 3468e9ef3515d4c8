"""One real rollout and update of Stable-Baselines3, with all that went in and came out."""

import json
import sys
from pathlib import Path

import numpy as np
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import configure
from stable_baselines3.common.vec_env import VecEnvWrapper, VecNormalize


class Tap(VecEnvWrapper):
    """Keeps the raw transitions, beneath the normaliser."""

    def reset(self):
        self.rows, self.obs = [], self.venv.reset()
        return self.obs

    def step_wait(self):
        obs, reward, done, infos = self.venv.step_wait()
        truncated = np.array([info["TimeLimit.truncated"] for info in infos])
        final = [info.get("terminal_observation", o) for info, o in zip(infos, obs, strict=True)]
        row = {"obs": self.obs, "next_obs": obs, "final_obs": np.array(final), "reward": reward}
        self.rows.append(row | {"terminated": done & ~truncated, "truncated": truncated})
        self.obs = obs
        return obs, reward, done, infos


class BeforeTheUpdate(BaseCallback):
    def _on_step(self):
        return True

    def _on_rollout_end(self):
        buffer = self.model.rollout_buffer
        self.kept = {"action": buffer.actions.copy(), "advantage": buffer.advantages.copy()}


def weights(model):
    return {name: value.tolist() for name, value in model.policy.state_dict().items()}


def run(case):
    hparams = dict(case["hparams"])
    tap = Tap(
        make_vec_env(case["env"], hparams.pop("n_envs"), 0, env_kwargs={"max_episode_steps": 20})
    )
    norms = {name: hparams.pop(name, False) for name in ("norm_obs", "norm_reward")}
    env = VecNormalize(tap, gamma=hparams["gamma"], **norms)
    model = {"PPO": PPO, "A2C": A2C}[case["algo"]](
        "MlpPolicy", env, device="cpu", seed=0, **hparams
    )
    model.set_logger(configure(None, []))
    before, callback = weights(model), BeforeTheUpdate()
    model.learn(1, callback, log_interval=None)
    logged = model.logger.name_to_value
    policy_loss = logged.get("train/policy_gradient_loss", logged.get("train/policy_loss"))
    return {
        "before": before,
        "after": weights(model),
        "rows": {name: [row[name].tolist() for row in tap.rows] for name in tap.rows[0]},
        "losses": [
            float(policy_loss),
            float(logged["train/value_loss"]),
            -float(logged["train/entropy_loss"]),
        ],
    } | {name: column.tolist() for name, column in callback.kept.items()}


if __name__ == "__main__":
    print(json.dumps([run(case) for case in json.loads(Path(sys.argv[1]).read_text())]))
