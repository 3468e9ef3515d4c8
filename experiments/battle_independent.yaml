# 128 PPO learners in one battle, each with weights and an optimiser of its own.
# This shows their speed and memory. They need far more steps to fight well.
env: {id: Battle, kwargs: {map_size: 40}}
policies: independent
total_steps: 8000
hparams:
  n_envs: 8
  n_steps: 125
  n_epochs: 4
  batch_size: 250
eval: {every: 8000, episodes: 2}
