name: many-best
env: /example/drift.py:Pair
algo: a2c
policies: independent
train_teams:
- pair
total_steps: 32
trials: 1
seeds: 1
seed: 1
space: null
hparams:
  learning_rate: 0.01
  lr_schedule: constant
  n_steps: 4
  n_envs: 2
  gamma: 0.99
  gae_lambda: 1.0
  ent_coef: 0.0
  vf_coef: 0.5
  max_grad_norm: 0.5
  normalize_advantage: false
  norm_obs: false
  norm_reward: false
  log_std_init: 0.0
  network: cnn
  net_arch: [2]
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
  every: 16
  episodes: 2
  deterministic: true
  metric: return
  aggregate: mean
  mode: max
  max_steps: 4
  env: null
  opponent: null
validate: null
stop:
  time: null
  score: null
run:
  devices: auto
  plan: auto
  max_memory: auto
  checkpoint_every: 60s
  deterministic: false
  tensorboard: false
  env_timeout: 60s
