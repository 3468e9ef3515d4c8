"""The hyperparameters that learners share, with Stable-Baselines3's names and meanings."""

from functools import partial

from jaxtune.core.activations import ACTIVATIONS
from jaxtune.core.hyperparameters import Hyperparameter as Declare
from jaxtune.learners.parts.networks import NETWORKS, TOWERS, parse_net_arch, parse_network
from jaxtune.learners.parts.optimisers import OPTIMISERS, WITHOUT_DECAY, parse_optimiser
from jaxtune.learners.parts.optimising import LR_SCHEDULES

_LSTM = ("network", "lstm")

ON_POLICY_SEARCH_SPACE = {
    "n_envs": 8,
    "norm_obs": True,
    "norm_reward": True,
    "learning_rate": {"low": 1e-4, "high": 1e-2, "log": True},
    "gamma": {"choice": [0.9, 0.95, 0.98, 0.99, 0.995]},
    "gae_lambda": {"low": 0.8, "high": 1},
    "ent_coef": {"low": 1e-4, "high": 0.05, "log": True},
}

# fmt: off
_NORMALISERS = (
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


def _optimiser_hyperparameters(learning_rate: float, optimiser: str) -> tuple[Declare, ...]:
    return (
        Declare("learning_rate", "value", float, learning_rate,
                "The optimiser's step size.", low=0),
        Declare("lr_schedule", "value", LR_SCHEDULES, "constant",
                "With linear or cosine, the learning rate falls to 0 at total_steps."),
        Declare("optimizer", "structure", parse_optimiser, optimiser,
                f"{', '.join(OPTIMISERS)}, or any of optax's as file.py:object.",
                of_optimiser=True),
        Declare("weight_decay", "value", float, 0.0,
                "The decoupled weight decay of adamw and muon.",
                low=0, not_with=("optimizer", WITHOUT_DECAY)),
    )


def _network_hyperparameters(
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


def on_policy_hyperparameters(
    *, learning_rate: float, optimiser: str, n_steps: int, gae_lambda: float,
    normalize_advantage: bool
) -> tuple[Declare, ...]:
    """Those of PPO and A2C, given the defaults in which the two differ."""
    return (
        *_optimiser_hyperparameters(learning_rate, optimiser),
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
        *_NORMALISERS,
        Declare("log_std_init", "value", float, 0.0,
                "The log deviation that continuous actions start with.",
                continuous_only=True, start_only=True),
        *SDE_HYPERPARAMETERS,
        Declare("ortho_init", "value", bool, True,
                "Start with orthogonal weights; false starts as PyTorch's layers do.",
                start_only=True),
        Declare("critic", "structure", ("local", "central"), "local",
                "A central critic also sees the global state, or else its team's observations."),
        *_network_hyperparameters([64, 64], "tanh", TOWERS, is_recurrent=True),
        Declare("lstm_hidden_size", "structure", int, 256,
                "Units in each tower's LSTM.", low=1, high=2**16, only_with=_LSTM),
        Declare("lstm_chunk_length", "structure", int, 16,
                "Steps that gradients flow back through.", low=1, high=2**16, only_with=_LSTM),
    )


def off_policy_hyperparameters(
    *, learning_rate: float, batch_size: int, tau: float, train_freq: int,
    target_update_interval: int, net_arch: list[int], towers: tuple[str, ...]
) -> tuple[Declare, ...]:
    """Those of DQN and SAC, given the defaults in which the two differ."""
    return (
        *_optimiser_hyperparameters(learning_rate, "adam"),
        Declare("buffer_size", "loop", int, 1_000_000,
                "The latest transitions that minibatches are drawn from.", low=1),
        Declare("learning_starts", "value", int, 100,
                "Steps of random actions before the first update.", low=0),
        Declare("batch_size", "loop", int, batch_size,
                "Transitions in a minibatch.", low=1, high=2**20),
        Declare("train_freq", "loop", int, train_freq,
                "Steps of each environment between updates.", low=1),
        Declare("gradient_steps", "loop", int, 1,
                "Minibatches in an update; -1 is one for each new transition.", low=-1, high=2**20),
        Declare("target_update_interval", "value", int, target_update_interval,
                "Between updates of the target network: DQN's steps, or SAC's gradient steps.",
                low=1),
        Declare("tau", "value", float, tau,
                "How far each of those moves the target network.", low=0, high=1),
        Declare("gamma", "value", float, 0.99,
                "The discount factor.", low=0, high=1),
        Declare("n_steps", "structure", int, 1,
                "Rewards that a target sums before it bootstraps.", low=1, high=64),
        Declare("n_envs", "structure", int, 1,
                "Environments that each member steps together.", low=1),
        *_NORMALISERS,
        *_network_hyperparameters(net_arch, "relu", towers, is_recurrent=False),
    )
# fmt: on
