name: sweep-best
env:
  id: tests.released.v0_2_0.lane:Lane
  kwargs: {config: {duration: 4}}
  params: {}
algo: a2c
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
  learning_rate: 0.0066054007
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
  use_sde: false
  sde_sample_freq: -1
  ortho_init: true
  network: mlp
  image_layout: auto
  frame_stack: 1
  net_arch: [4]
  activation_fn: tanh
  layer_norm: false
  lstm_hidden_size: 256
  lstm_chunk_length: 16
  use_rms_prop: true
  rms_prop_eps: 1.0e-05
  rms_prop_tf_like: false
  env: {bonus: 0.4820601}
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
  max_steps: 10000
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
