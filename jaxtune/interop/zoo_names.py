"""How rl-zoo names what jaxtune has too, for converting in both directions."""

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
