"""How rl-zoo names and counts what jaxtune has too, for converting in both directions."""

from jaxtune.core.arrays import ceil_div
from jaxtune.core.errors import ConfigError
from jaxtune.core.types import JsonObject

ALGOS = {"ppo": "ppo", "a2c": "a2c", "ppo_lstm": "ppo", "dqn": "dqn", "sac": "sac"}
"""By the names of rl-zoo's files."""

NETWORKS = {
    "MlpPolicy": "mlp",
    "CnnPolicy": "nature_cnn",
    "MultiInputPolicy": "nature_cnn",
    "MlpLstmPolicy": "lstm",
}

ACTIVATIONS = {
    "nn.Tanh": "tanh",
    "nn.ReLU": "relu",
    "nn.GELU": "gelu",
    "nn.ELU": "elu",
    "nn.LeakyReLU": "leaky_relu",
}

POLICY_KWARGS = (
    "net_arch",
    "activation_fn",
    "ortho_init",
    "log_std_init",
    "lstm_hidden_size",
    "use_expln",
)
"""The hyperparameters that stand in ``policy_kwargs`` there."""

COMPILED_TWINS = ("CartPole-v1", "Acrobot-v1", "Pendulum-v1", "MountainCar-v0")
"""The tasks that gymnax and Gymnasium have alike, but for rounding."""

INTERVAL = "target_update_interval"


def interval_from_zoo(values: JsonObject) -> JsonObject:
    """The changes to Stable-Baselines3's `values` of SAC that keep their meaning.

    jaxtune counts INTERVAL in gradient steps across updates. Stable-Baselines3 counts within one
    update, so it moves the target at each update's first step, whatever the interval.
    """
    steps, interval = _steps_of_an_update(values), values[INTERVAL]
    if not steps % interval:
        return {}
    if interval > steps:
        return {INTERVAL: steps}
    return _in_every_step(values, ceil_div(steps, interval) / steps)


def interval_for_zoo(values: JsonObject) -> JsonObject:
    """The changes to jaxtune's `values` of SAC that keep their meaning."""
    if not _steps_of_an_update(values) % values[INTERVAL]:
        return {}
    return _in_every_step(values, 1 / values[INTERVAL])


def _steps_of_an_update(values: JsonObject) -> int:
    steps = values["gradient_steps"]
    return steps if steps >= 0 else values["train_freq"] * values["n_envs"]


def _in_every_step(values: JsonObject, moves_per_step: float) -> JsonObject:
    """Where no interval gives the same moves, smaller ones let the target follow as fast."""
    if values["tau"] == 1:
        raise ConfigError(
            f"with tau 1, the target is copied at other steps in Stable-Baselines3, which counts "
            f"{INTERVAL} within each update. Choose one that divides gradient_steps."
        )
    return {INTERVAL: 1, "tau": float(f"{1 - (1 - values['tau']) ** moves_per_step:.6g}")}
