# 32 PPO configs on Pendulum at once, beside the default values. Swinging up scores about -200.
env: Pendulum-v1
algo: ppo
total_steps: 204_800
trials: 31
search: sobol # all at once and to the end; the default, auto, stops bad trials early
include:
  - {} # the baseline: PPO's default for each searched hyperparameter
hparams:
  n_envs: 4
  n_steps: 128
  n_epochs: 4
  batch_size: 128
  net_arch: [32, 32]
  lr_schedule: linear
  norm_obs: true
  norm_reward: true
  learning_rate: {low: 1e-4, high: 2e-2, log: true}
  gamma: {low: 0.85, high: 0.99}
  gae_lambda: {low: 0.8, high: 1}
  ent_coef: {low: 1e-4, high: 0.05, log: true}
  clip_range: {low: 0.1, high: 0.4}
validate: {retrainings: 16}
