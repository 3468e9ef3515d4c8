name: sweep
env: tests.released.v0_2_0.own_code:Shelf
algo: dqn
policies: null
train_teams: null
mask_actions: true
total_steps: 96
trials: 16
budget: null
seeds: 1
seed: 0
space: null
hparams:
  learning_rate: {low: 0.001, high: 0.1, log: true}
  lr_schedule: constant
  buffer_size: 1000000
  learning_starts: 8
  batch_size: 4
  train_freq: 4
  gradient_steps: 1
  target_update_interval: 10000
  tau: 1.0
  gamma: 0.99
  n_steps: 2
  n_envs: 2
  norm_obs: false
  norm_reward: false
  network: mlp
  image_layout: auto
  frame_stack: 1
  net_arch: [4]
  activation_fn: relu
  layer_norm: false
  exploration_fraction: 0.1
  exploration_initial_eps: 1.0
  exploration_final_eps: 0.05
  max_grad_norm: 10.0
  double_q: true
  env: {bonus: {low: 0.0, high: 0.5}}
include:
- {learning_rate: 0.0}
init_from: null
search:
  type: auto
  wave: 8
scheduler:
  type: halving
  factor: 3
  min_steps: 26
eval:
  every: 32
  episodes: 3
  deterministic: true
  metric: return
  aggregate: mean
  mode: max
  rank_by: curve
  max_steps: 3
  env: null
  opponent: null
validate:
  retrainings: 8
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
