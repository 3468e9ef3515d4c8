"""What to write here for the settings of Stable-Baselines3, rl-zoo, CleanRL, Ray and Optuna."""

from collections.abc import Collection

# Less alike than this, two names are likely to mean other things, as kl_coeff and vf_coef do.
LIKE_A_SLIP = 0.8

# Another name for the same number, in the same unit.
_SAME = {
    "learning_rate": "lr alpha step_size",
    "n_steps": "num_steps rollout_fragment_length rollout_length unroll_length",
    "n_envs": "num_envs",
    "gamma": "discount discount_factor discounting",
    "gae_lambda": "lambda lambda_ lam gae",
    "ent_coef": "entropy_coeff entropy_coef entropy_cost",
    "vf_coef": "vf_loss_coeff value_coef value_loss_coef",
    "max_grad_norm": "grad_clip",
    "normalize_advantage": "norm_adv",
    "norm_obs": "normalize_observations normalize_obs",
    "norm_reward": "normalize_rewards normalize_reward",
    "n_epochs": "num_sgd_iter num_epochs update_epochs noptepochs epochs",
    "batch_size": "sgd_minibatch_size minibatch_size",
    "clip_range": "clip_param clip_eps clip_coef cliprange clipping_epsilon",
    "clip_range_vf": "cliprange_vf",
    "net_arch": "fcnet_hiddens hidden_layer_sizes hidden_sizes",
    "activation_fn": "fcnet_activation activation act_fun",
    "lstm_hidden_size": "lstm_cell_size n_lstm",
    "lstm_chunk_length": "max_seq_len",
    "double_q": "double_dqn ddqn",
    "train_freq": "train_frequency",
    "target_update_interval": "target_network_frequency target_network_update_freq",
    "exploration_initial_eps": "start_e",
    "exploration_final_eps": "end_e",
}

# The same for the keys of an experiment, and for those of its scheduler.
_SAME_KEY = {
    "total_steps": "total_timesteps timesteps n_timesteps num_timesteps timesteps_total steps",
    "env": "env_id",
    "trials": "n_trials num_samples",
    "algo": "algorithm",
    "hparams": "param_space config",
    "search": "sampler",
    "validate": "validation",
    "budget": "time_budget_s timeout",
    "interval": "perturbation_interval",
    "quantile": "quantile_fraction",
    "factors": "perturbation_factors",
    "burn_in": "burn_in_period",
    "mutate": "hyperparam_mutations",
    "factor": "reduction_factor eta",
    "min_steps": "grace_period min_resource",
}

_IN_STEPS = "It counts environment steps, not iterations."
# What there is to add, or to say where no key of this section is meant.
_ON_KEYS = {
    "perturbation_interval burn_in_period grace_period": _IN_STEPS,
    "custom_explore_fn": "Wrap the scheduler: docs/own-algorithms.md#change-what-pbt-decides.",
    "metric mode direction": "Scores are set by eval.metric and eval.mode.",
    "training_iteration time_attr": "A run's length is total_steps, in environment steps.",
    "timesteps_total num_env_steps_sampled_lifetime": "A run's length is total_steps.",
    "episode_reward_mean episode_return_mean": "To end a run at a score, set stop.score.",
    "time_total_s": "To end a run after some time, set stop.time.",
}

# By the hyperparameter that a learner needs for the advice to hold.
_CONVERTED = {
    "norm_obs": {
        "normalize": "Set norm_obs: true and norm_reward: true.",
        "normalize_kwargs": "Set norm_obs and norm_reward, each true or false.",
        "observation_filter": "For MeanStdFilter, set norm_obs: true.",
    },
    "lr_schedule": {"anneal_lr": "For true, set lr_schedule: linear."},
    "optimizer": {"optimizer_class": "Set optimizer: adam, adamw, rmsprop, muon or your own."},
    "batch_size": {
        "num_minibatches nminibatches": "Set batch_size to n_envs × n_steps divided by this."
    },
    "n_steps": {
        "train_batch_size train_batch_size_per_learner": "It is n_envs × n_steps, so set n_steps "
        "to this divided by n_envs.",
    },
    "n_envs": {
        "num_workers num_env_runners num_rollout_workers num_envs_per_worker "
        "num_envs_per_env_runner": "Set n_envs to the runners times the environments of each.",
    },
    "clip_range_vf": {
        "clip_vloss": "For true, set clip_range_vf to the value of clip_range.",
        "vf_clip_param": "Capping the value loss is not supported. clip_range_vf limits how far "
        "a value moves instead.",
    },
    "target_kl": {
        "kl_target": "A KL penalty is not supported. target_kl ends an update early instead."
    },
    "gae_lambda": {"use_gae": "For false, set gae_lambda: 1."},
    "ent_coef": {"entropy_coeff_schedule": "Write ent_coef: {schedule: {0: ..., 50_000: ...}}."},
    "network": {
        "use_lstm": "For true, set network: lstm.",
        "policy": "Set network: mlp for MlpPolicy, nature_cnn for CnnPolicy, or lstm for "
        "MlpLstmPolicy.",
        "policy_kwargs model": "Write its entries, such as net_arch, directly under hparams.",
    },
}

# What is set outside hparams.
_ELSEWHERE = {
    "n_timesteps total_timesteps total_steps num_timesteps timesteps_total": "total_steps",
    "seed seeds": "seed, or seeds for several",
    "env_id env env_kwargs env_config": "env: {id: ..., kwargs: {...}}",
    "env_wrapper": "env: {id: ..., wrappers: [module:Class]}",
}

_NOT_SUPPORTED = """
full_std squash_output
share_features_extractor vf_share_layers enable_critic_lstm shared_lstm n_lstm_layers free_log_std
optimizer_kwargs vec_env_wrapper kl_coeff kl_coef use_kl_loss use_critic grad_clip_by batch_mode
lstm_use_prev_action lstm_use_prev_reward clip_rewards clip_actions normalize_actions clip_obs
normalize_images clip_reward shuffle_sequences shuffle_batch_per_epoch replay_buffer_class
replay_buffer_kwargs optimize_memory_usage action_noise use_sde_at_warmup n_critics
num_gpus framework device cuda capture_video
torch_deterministic track verbose tensorboard_log stats_window_size
"""


_OF_SOME_LEARNERS = """
use_rms_prop rms_prop_eps rms_prop_tf_like ortho_init use_sde sde_sample_freq use_expln frame_stack
clip_schedule buffer_size learning_starts train_freq gradient_steps target_update_interval tau
exploration_fraction exploration_initial_eps exploration_final_eps double_q target_entropy
"""


def key_meant(name: str) -> str | None:
    return next((ours for ours, theirs in _SAME_KEY.items() if name in theirs.split()), None)


def note_on_key(name: str) -> str | None:
    return next((note for theirs, note in _ON_KEYS.items() if name in theirs.split()), None)


def advice_for(name: str, declared: Collection[str]) -> str | None:
    """What to do with another tool's setting, given the names that this learner has."""
    if "train_freq" in declared:  # there n_steps is no rollout's length, and alpha no step size
        declared = {*declared} - {"n_steps"}
        if "minibatches" in name:
            return "Set batch_size and gradient_steps."
        if name == "alpha":
            return "As the entropy's weight it is ent_coef, and as a step size learning_rate."
    for ours, theirs in _SAME.items():
        if name in theirs.split() and ours in declared:
            return f"Here it is called {ours}."
    for needed in _CONVERTED.keys() & declared:
        for theirs, advice in _CONVERTED[needed].items():
            if name in theirs.split():
                return advice
    for theirs, ours in _ELSEWHERE.items():
        if name in theirs.split():
            return f"At the top of the experiment, and not under hparams, set {ours}."
    if name in _NOT_SUPPORTED.split():
        return "It is not supported. Remove it."
    if is_a_learners_setting(name):
        return "This learner has no such setting. Remove it, or change algo."
    return None


def is_a_learners_setting(name: str) -> bool:
    theirs = [*_SAME.values(), *(names for each in _CONVERTED.values() for names in each)]
    return name in (*_SAME, *_CONVERTED, *" ".join([*theirs, _OF_SOME_LEARNERS]).split())
