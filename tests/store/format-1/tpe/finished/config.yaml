name: tpe
env:
  id: Pendulum-v1
  kwargs: {}
  params: {max_steps_in_episode: 10}
algo: ppo
policies: null
train_teams: null
total_steps: 96
trials: 12
seeds: 1
seed: 0
space: null
hparams:
  learning_rate: {low: 0.001, high: 0.03, log: true}
  lr_schedule: constant
  n_steps: 8
  n_envs: 2
  gamma: {low: 0.8, high: 1.0}
  gae_lambda: 0.95
  ent_coef: 0.0
  vf_coef: 0.5
  max_grad_norm: 0.5
  normalize_advantage: true
  norm_obs: true
  norm_reward: true
  log_std_init: 0.0
  network: mlp
  net_arch: [4]
  activation_fn: tanh
  layer_norm: false
  lstm_hidden_size: 256
  lstm_chunk_length: 16
  n_epochs: 2
  batch_size: 8
  clip_range: 0.2
  clip_range_vf: null
  target_kl: null
include: []
search:
  type: tpe
  wave: 4
scheduler: null
eval:
  every: 32
  episodes: 2
  deterministic: true
  metric: return
  aggregate: mean
  mode: max
  max_steps: 10
  env: null
  opponent: null
validate: null
stop:
  time: null
  score: null
run:
  devices: 2
  plan: auto
  max_memory: auto
  checkpoint_every: 60s
  deterministic: false
  tensorboard: false
  env_timeout: 60s
