# Six red agents learn to beat a random opponent.
env: {id: Battle, kwargs: {map_size: 16, max_cycles: 100}}
policies: team
train_teams: [red]
total_steps: 300_000
hparams:
  n_envs: 16
  n_steps: 32
  n_epochs: 2
  batch_size: 512
  gamma: 0.9
  learning_rate: 1e-3
  ent_coef: 0.01
