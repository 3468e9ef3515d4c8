name: sweep
env:
  id: Pendulum-v1
  kwargs: {}
  params: {max_steps_in_episode: 10}
algo: ppo
policies: null
train_teams: null
mask_actions: auto
total_steps: 96
trials: 2
budget: null
seeds: 1
seed: 0
space: null
hparams:
  learning_rate: {low: 0.001, high: 0.1, log: true}
  lr_schedule: constant
  n_steps: 8
  n_envs: 2
  gamma: 0.99
  gae_lambda: 0.95
  ent_coef: 0.0
  vf_coef: 0.5
  max_grad_norm: 0.5
  normalize_advantage: true
  norm_obs: false
  norm_reward: false
  log_std_init: 0.0
  use_sde: true
  sde_sample_freq: 4
  ortho_init: false
  network: mlp
  image_layout: auto
  frame_stack: 2
  net_arch: [4]
  activation_fn: tanh
  layer_norm: false
  lstm_hidden_size: 256
  lstm_chunk_length: 16
  n_epochs: 2
  batch_size: 8
  clip_range: 0.2
  clip_schedule: linear
  clip_range_vf: null
  target_kl: null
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
  rank_by: curve
  max_steps: 10
  env: null
  opponent: null
validate: auto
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
