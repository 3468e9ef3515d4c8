"""One real rollout and update of Stable-Baselines3, with all that went in and came out."""

import json
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
from sb3_contrib import MaskablePPO
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import configure
from stable_baselines3.common.sb2_compat.rmsprop_tf_like import RMSpropTFLike
from stable_baselines3.common.vec_env import VecEnvWrapper, VecFrameStack, VecNormalize


class Noise(gym.Env):
    """Random images, masks and rewards."""

    observation_space = gym.spaces.Box(0, 255, (1, 44, 52), np.uint8)
    action_space = gym.spaces.MultiDiscrete([3, 4])

    def __init__(self, small=False):
        if small:
            self.observation_space = gym.spaces.Box(-1, 1, (3,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        reward = self.np_random.normal() + action[0]
        return self.observation_space.sample(), reward, self.np_random.random() < 0.05, False, {}

    def action_masks(self):
        return (self.np_random.random(7) < 0.5) | np.isin(np.arange(7), [1, 6])


gym.register("Images-v0", Noise)
gym.register("Masks-v0", Noise, kwargs={"small": True})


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
        if hasattr(buffer, "action_masks"):
            self.kept["mask"] = buffer.action_masks > 0


def weights(model):
    return {name: value.tolist() for name, value in model.policy.state_dict().items()}


def run(case):
    hparams = dict(case["hparams"])
    tap = Tap(
        make_vec_env(case["env"], hparams.pop("n_envs"), 0, env_kwargs={"max_episode_steps": 20})
    )
    norms = {name: hparams.pop(name, False) for name in ("norm_obs", "norm_reward")}
    env = VecNormalize(tap, gamma=hparams["gamma"], **norms)
    if frames := hparams.pop("frame_stack", None):
        env = VecFrameStack(env, frames)
    kwargs = {x: hparams.pop(x) for x in ("net_arch", "log_std_init") if x in hparams}
    if hparams.pop("rms_prop_tf_like", False):
        kwargs |= {"optimizer_class": RMSpropTFLike, "optimizer_kwargs": {"eps": 1e-5}}
    policy = "CnnPolicy" if hparams.pop("network", None) else "MlpPolicy"
    kind = MaskablePPO if case["env"] == "Masks-v0" else {"PPO": PPO, "A2C": A2C}[case["algo"]]
    model = kind(policy, env, device="cpu", seed=0, policy_kwargs=kwargs, **hparams)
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
