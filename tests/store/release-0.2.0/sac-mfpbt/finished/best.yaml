name: sweep-best
env:
  id: Pendulum-v1
  kwargs: {}
  params: {max_steps_in_episode: 10}
algo: sac
policies: null
train_teams: null
mask_actions: auto
total_steps: 96
trials: 1
budget: null
seeds: 1
seed: 1
space: null
hparams:
  learning_rate: {schedule: {0: 0.023701055, 64: 0.029626314}}
  lr_schedule: constant
  buffer_size: 40
  learning_starts: 8
  batch_size: 4
  train_freq: 4
  gradient_steps: 1
  target_update_interval: 1
  tau: 0.005
  gamma: 0.99
  n_steps: 1
  n_envs: 2
  norm_obs: false
  norm_reward: false
  network: mlp
  image_layout: auto
  frame_stack: 1
  net_arch: [4]
  activation_fn: relu
  layer_norm: false
  ent_coef: auto
  target_entropy: auto
  use_sde: false
  sde_sample_freq: -1
  log_std_init: -3.0
  use_expln: false
include: []
init_from: null
search: sobol
scheduler: null
eval:
  every: 32
  episodes: 3
  deterministic: true
  metric: return
  aggregate: mean
  mode: max
  rank_by: last
  max_steps: 10
  env: null
  opponent: null
validate: null
stop:
  time: null
  score: null
run:
  devices: 1
  plan: auto
  max_memory: auto
  checkpoint_every: 60s
  deterministic: false
  tensorboard: false
  process_per_env: auto
  env_timeout: 60s
