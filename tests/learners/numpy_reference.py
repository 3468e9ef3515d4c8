"""PPO and A2C for one hidden tanh layer, in float64, with gradients derived by hand."""

import numpy as np


def forward(tower, obs):
    hidden = np.tanh(obs @ tower["layer_0"]["kernel"] + tower["layer_0"]["bias"])
    return hidden @ tower["head"]["kernel"] + tower["head"]["bias"], hidden


def backward(tower, obs, d_outputs):
    _, hidden = forward(tower, obs)
    d_inner = d_outputs @ tower["head"]["kernel"].T * (1 - hidden**2)
    return {
        "layer_0": {"kernel": obs.T @ d_inner, "bias": d_inner.sum(0)},
        "head": {"kernel": hidden.T @ d_outputs, "bias": d_outputs.sum(0)},
    }


def advantages(critic, data, gamma, gae_lambda):
    """The definition: a discounted sum of one-step errors, up to the episode's end."""
    value, after = (forward(critic, data[name])[0][..., 0] for name in ("obs", "final_obs"))
    error = data["reward"] + gamma * after * ~data["terminated"] - value
    result = np.zeros_like(error)
    for start, env in np.ndindex(error.shape):
        for t in range(start, len(error)):
            result[start, env] += (gamma * gae_lambda) ** (t - start) * error[t, env]
            if data["terminated"][t, env] or data["truncated"][t, env]:
                break
    return result, value


def policy(outputs, log_std, action):
    """The log probability and entropy, and their derivatives by (outputs, log_std)."""
    if log_std is None:
        p = np.exp(outputs) / np.exp(outputs).sum(1, keepdims=True)
        taken, entropy = np.eye(p.shape[1])[action], -(p * np.log(p)).sum(1)
        d_entropy = -p * (np.log(p) + entropy[:, None])
        return np.log((p * taken).sum(1)), entropy, (taken - p, 0), (d_entropy, 0)
    z = (action - outputs) / np.exp(log_std)
    log_prob = (-(z**2) / 2 - log_std - np.log(2 * np.pi) / 2).sum(1)
    entropy = np.full(len(z), (log_std + np.log(2 * np.pi * np.e) / 2).sum())
    return log_prob, entropy, (z / np.exp(log_std), z**2 - 1), (0 * z, np.ones_like(z))


def losses_and_gradient(network, log_std, batch, hp):
    obs, advantage, n = batch["obs"], batch["advantage"], len(batch["obs"])
    target = batch["value"] + advantage
    if hp["normalize_advantage"] and n > 1:
        advantage = (advantage - advantage.mean()) / (advantage.std(ddof=1) + 1e-8)
    log_prob, entropy, d_log_prob, d_entropy = policy(
        forward(network["pi"], obs)[0], log_std, batch["action"]
    )
    value, value_moves = forward(network["vf"], obs)[0][:, 0], 1
    if "clip_range" in hp:
        ratio = np.exp(log_prob - batch["log_prob"])
        clipped = ratio.clip(1 - hp["clip_range"], 1 + hp["clip_range"])
        policy_loss = -np.minimum(ratio * advantage, clipped * advantage).mean()
        pull = -ratio * advantage * (ratio * advantage <= clipped * advantage) / n
        limit = hp["clip_range_vf"]
        value_moves = abs(value - batch["value"]) < limit
        value = batch["value"] + (value - batch["value"]).clip(-limit, limit)
    else:
        policy_loss, pull = -(advantage * log_prob).mean(), -advantage / n

    d_outputs, d_log_std = (
        pull[:, None] * a - hp["ent_coef"] * b / n
        for a, b in zip(d_log_prob, d_entropy, strict=True)
    )
    d_value = hp["vf_coef"] * 2 * (value - target) * value_moves / n
    towers = {
        "pi": backward(network["pi"], obs, d_outputs),
        "vf": backward(network["vf"], obs, d_value[:, None]),
    }
    losses = [policy_loss, ((value - target) ** 2).mean(), entropy.mean()]
    return losses, (towers, None if log_std is None else d_log_std.sum(0))


class Adam:
    first = second = steps = 0

    def direction(self, gradient):
        self.steps += 1
        self.first = 0.9 * self.first + 0.1 * gradient
        self.second = 0.999 * self.second + 0.001 * gradient**2
        root = np.sqrt(self.second / (1 - 0.999**self.steps))
        return self.first / (1 - 0.9**self.steps) / (root + 1e-5)


class RMSprop:
    second = 0

    def direction(self, gradient):
        self.second = 0.99 * self.second + 0.01 * gradient**2
        return gradient / (np.sqrt(self.second) + 1e-5)
