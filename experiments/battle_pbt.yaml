# Population Based Training of a team of six, against a random opponent on a small map.
# Then watch the winner: jaxtune evaluate DIR --gif battle.gif
env: {id: Battle, kwargs: {map_size: 16, max_cycles: 100}}
policies: team
train_teams: [red]
total_steps: 200_000
trials: 4
scheduler: {type: pbt, interval: 20_000}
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
  learning_rate: {low: 1e-3, high: 1e-2, log: true}
  ent_coef: {low: 0.02, high: 0.1, log: true}
