name: sweep
env: tests.released.v0_2_0.own_code:Shelf
algo: tests.released.v0_2_0.own_code:Greedy
policies: null
train_teams: null
mask_actions: true
total_steps: 96
trials: 4
budget: null
seeds: 2
seed: 0
space: null
hparams:
  n_envs: 2
  n_steps: 4
  buffer_size: 24
  learning_rate: {low: 0.001, high: 0.1, log: true}
include: []
init_from: null
search: sobol
scheduler:
  type: tests.released.v0_2_0.own_code:FollowTheBest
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
