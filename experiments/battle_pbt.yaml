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
  gamma: 0.9
  learning_rate: {low: 3e-4, high: 3e-3, log: true}
  ent_coef: {low: 1e-3, high: 3e-2, log: true}
