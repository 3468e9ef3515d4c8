name: battle
env:
  id: Battle
  kwargs: {map_size: 12, max_cycles: 12}
  params: {}
algo: a2c
policies: team
train_teams:
- red
- blue
total_steps: 96
trials: 2
seeds: 1
seed: 0
space: null
hparams:
  learning_rate: {low: 0.001, high: 0.03, log: true}
  lr_schedule: constant
  n_steps: 16
  n_envs: 1
  gamma: {low: 0.8, high: 1.0}
  gae_lambda: 1.0
  ent_coef: 0.0
  vf_coef: 0.5
  max_grad_norm: 0.5
  normalize_advantage: false
  norm_obs: false
  norm_reward: true
  log_std_init: 0.0
  network: mlp
  net_arch: []
  activation_fn: tanh
  layer_norm: false
  lstm_hidden_size: 256
  lstm_chunk_length: 16
  use_rms_prop: true
  rms_prop_eps: 1e-05
include: []
search: sobol
scheduler: null
eval:
  every: 32
  episodes: 2
  deterministic: true
  metric: return
  aggregate: mean
  mode: max
  max_steps: 12
  env: null
  opponent: random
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
