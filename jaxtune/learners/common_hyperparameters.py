"""The hyperparameters that learners share, with Stable-Baselines3's names and meanings."""

from functools import partial

from jaxtune.core.hyperparameters import Hyperparameter as Declare
from jaxtune.learners.parts.layers import ACTIVATIONS
from jaxtune.learners.parts.networks import NETWORKS, TOWERS, parse_net_arch, parse_network
from jaxtune.learners.parts.optimising import LR_SCHEDULES

_LSTM = ("network", "lstm")

COMMON_SEARCH_SPACE = {
    "n_envs": 8,
    "norm_obs": True,
    "norm_reward": True,
    "learning_rate": {"low": 1e-4, "high": 1e-2, "log": True},
    "gamma": {"choice": [0.9, 0.95, 0.98, 0.99, 0.995]},
    "gae_lambda": {"low": 0.8, "high": 1},
    "ent_coef": {"low": 1e-4, "high": 0.05, "log": True},
}

# fmt: off
NORMALISERS = (
    Declare("norm_obs", "value", bool, False,
            "Standardise observations by their running moments, as VecNormalize does."),
    Declare("norm_reward", "value", bool, False,
            "Scale rewards by the running deviation of the return, as VecNormalize does."),
)

SDE_HYPERPARAMETERS = (
    Declare("use_sde", "structure", bool, False,
            "Explore by state-dependent noise (gSDE).", continuous_only=True),
    Declare("sde_sample_freq", "value", int, -1,
            "Steps between draws of that noise; -1 draws once a rollout.",
            low=-1, only_with=("use_sde", True)),
)


def rate_hyperparameters(learning_rate: float) -> tuple[Declare, ...]:
    return (
        Declare("learning_rate", "value", float, learning_rate,
                "The optimiser's step size.", low=0),
        Declare("lr_schedule", "value", LR_SCHEDULES, "constant",
                "With linear, the learning rate falls with the share of the budget left."),
    )


def network_hyperparameters(
    net_arch: list[int], activation: str, towers: tuple[str, ...], is_recurrent: bool
) -> tuple[Declare, ...]:
    names = [name for name in NETWORKS if is_recurrent or name != "lstm"]
    of_each = ", ".join(f"{tower}: [...]" for tower in towers)
    return (
        Declare("network", "structure", partial(parse_network, names=names), "mlp",
                f"{', '.join(names)}, or a Flax module of your own as file.py:object."),
        Declare("image_layout", "structure", ("auto", "channels_first", "channels_last"), "auto",
                "With auto, cnn takes the first axis as the channels if it is the shortest.",
                only_with=("network", "cnn")),
        Declare("frame_stack", "structure", int, 1,
                "The latest observations that the network sees together, as in VecFrameStack.",
                low=1, high=1024),
        Declare("net_arch", "structure", partial(parse_net_arch, towers=towers), net_arch,
                f"Hidden widths of both towers, or of each as {{{of_each}}}." if towers
                else "Hidden widths."),
        Declare("activation_fn", "structure", tuple(ACTIVATIONS), activation,
                "The towers' activation: tanh, relu, gelu, elu or leaky_relu."),
        Declare("layer_norm", "structure", bool, False,
                "Layer normalisation in the towers" + " and inside an LSTM" * is_recurrent + "."),
    )


def common_hyperparameters(
    *, learning_rate: float, n_steps: int, gae_lambda: float, normalize_advantage: bool
) -> tuple[Declare, ...]:
    """Those of PPO and A2C, given the defaults in which the two differ."""
    return (
        *rate_hyperparameters(learning_rate),
        Declare("n_steps", "loop", int, n_steps,
                "Steps of each environment in one rollout.", low=1),
        Declare("n_envs", "structure", int, 1,
                "Environments that each member steps together.", low=1),
        Declare("gamma", "value", float, 0.99,
                "The discount factor.", low=0, high=1),
        Declare("gae_lambda", "value", float, gae_lambda,
                "From one-step advantages (0) to whole returns (1).", low=0, high=1),
        Declare("ent_coef", "value", float, 0.0,
                "The weight of the entropy bonus.", low=0),
        Declare("vf_coef", "value", float, 0.5,
                "The weight of the value loss.", low=0),
        Declare("max_grad_norm", "value", float, 0.5,
                "Longer gradients are scaled to this norm; null never scales.",
                low=0, nullable=True),
        Declare("normalize_advantage", "value", bool, normalize_advantage,
                "Standardise the advantages of each minibatch."),
        *NORMALISERS,
        Declare("log_std_init", "value", float, 0.0,
                "The log deviation that continuous actions start with.",
                continuous_only=True, start_only=True),
        *SDE_HYPERPARAMETERS,
        Declare("ortho_init", "value", bool, True,
                "Start with orthogonal weights; false starts as PyTorch's layers do.",
                start_only=True),
        *network_hyperparameters([64, 64], "tanh", TOWERS, is_recurrent=True),
        Declare("lstm_hidden_size", "structure", int, 256,
                "Units in each tower's LSTM.", low=1, high=2**16, only_with=_LSTM),
        Declare("lstm_chunk_length", "structure", int, 16,
                "Steps that gradients flow back through.", low=1, high=2**16, only_with=_LSTM),
    )
# fmt: on
