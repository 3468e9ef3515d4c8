"""The learners for one hidden tanh layer, in float64, with gradients derived by hand."""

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
    def __init__(self, eps=1e-5):
        self.eps, self.first, self.second, self.steps = eps, 0, 0, 0

    def direction(self, gradient):
        self.steps += 1
        self.first = 0.9 * self.first + 0.1 * gradient
        self.second = 0.999 * self.second + 0.001 * gradient**2
        root = np.sqrt(self.second / (1 - 0.999**self.steps))
        return self.first / (1 - 0.9**self.steps) / (root + self.eps)


class RMSprop:
    second = 0

    def direction(self, gradient):
        self.second = 0.99 * self.second + 0.01 * gradient**2
        return gradient / (np.sqrt(self.second) + 1e-5)


def dqn_gradient(q, target, batch, double_q):
    """Of the mean Huber loss."""
    values, rows = forward(q, batch.inputs)[0], np.arange(len(batch.reward))
    best = forward(q if double_q else target, batch.next_inputs)[0].argmax(1)
    wanted = batch.reward + batch.discount * forward(target, batch.next_inputs)[0][rows, best]
    d_values, action = np.zeros_like(values), batch.action[:, 0].astype(int)
    d_values[rows, action] = (values[rows, action] - wanted).clip(-1, 1) / len(rows)
    return backward(q, batch.inputs, d_values)


def squashed(actor, obs, noise):
    mean, log_std = np.split(forward(actor, obs)[0], 2, axis=1)
    action = np.tanh(mean + np.exp(log_std) * noise)
    log_prob = -(noise**2) / 2 - log_std - np.log(2 * np.pi) / 2 - np.log(1 - action**2 + 1e-6)
    return action, log_prob.sum(1), np.exp(log_std)


def critic_gradient(critics, target, actor, weight, batch, noise):
    action, log_prob, _ = squashed(actor, batch.next_inputs, noise)
    later = np.hstack(
        [forward(q, np.hstack([batch.next_inputs, action]))[0] for q in target.values()]
    )
    wanted = batch.reward + batch.discount * (later.min(1) - weight * log_prob)
    x = np.hstack([batch.inputs, batch.action])
    return {
        n: backward(q, x, (forward(q, x)[0] - wanted[:, None]) / len(x)) for n, q in critics.items()
    }


def actor_gradient(actor, critics, weight, obs, noise):
    action, log_prob, std = squashed(actor, obs, noise)
    values, slopes = [], []
    for q in critics.values():
        value, hidden = forward(q, np.hstack([obs, action]))
        values.append(value)
        slopes.append(((1 - hidden**2) * q["head"]["kernel"].T) @ q["layer_0"]["kernel"].T)
    slope = np.where(values[0] < values[1], *slopes)[:, obs.shape[1] :]
    d_mean = (weight * 2 * action / (1 - action**2 + 1e-6) - slope) * (1 - action**2)
    return backward(
        actor, obs, np.hstack([d_mean, d_mean * std * noise - weight]) / len(obs)
    ), log_prob
