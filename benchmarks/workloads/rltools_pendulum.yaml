# RLtools' own PPO example, which peers/rltools_ppo.cpp runs too.
env: Pendulum-v1
algo: ppo
total_steps: 303_104  # its 300,000, in whole updates
seeds: 8
hparams:
  n_envs: 4
  n_steps: 1024
  n_epochs: 2
  batch_size: 256
  net_arch: [64, 64]
  activation_fn: relu
  ortho_init: false
  norm_obs: true
  learning_rate: 1e-3
  gamma: 0.9
  gae_lambda: 0.95
  clip_range: 0.2
  ent_coef: 0
  max_grad_norm: null
  log_std_init: 1.386  # a torque of 4: its deviation is 2, and it doubles its actions
eval:
  every: 303_104
  episodes: 100
