name: sweep-best
env: tests.released.v0_2_0.own_code:Shelf
algo: tests.released.v0_2_0.own_code:Greedy
policies: null
train_teams: null
mask_actions: true
total_steps: 96
trials: 1
budget: null
seeds: 1
seed: 1
space: null
hparams:
  n_envs: 2
  n_steps: 4
  buffer_size: 24
  learning_rate: 0.026876645
include: []
init_from:
  run: /tmp/example/own-clones
  trial: 1
  seed: 0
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
  max_steps: 3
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
