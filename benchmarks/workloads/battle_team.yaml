# Six red agents learn to beat a random opponent.
env: {id: Battle, kwargs: {map_size: 16, max_cycles: 100}}
policies: team
train_teams: [red]
total_steps: 200_000
hparams:
  n_envs: 16
  n_steps: 32
  n_epochs: 2
  batch_size: 512
  activation_fn: relu
  gamma: 0.9
  gae_lambda: 0.7
  # Standardised, the small cost of a miss would look large, and agents would stop attacking.
  normalize_advantage: false
  learning_rate: 4e-3
  ent_coef: 0.05
