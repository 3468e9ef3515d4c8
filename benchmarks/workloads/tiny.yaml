# So little training that the host's work is all that shows.
env: tiny.py:Coin
algo: a2c
total_steps: 80
search: sobol
eval: {episodes: 2}
hparams:
  n_envs: 1
  n_steps: 4
  net_arch: [4]
  learning_rate: {low: 1e-4, high: 1e-1, log: true}
  gamma: {low: 0.8, high: 1}
  ent_coef: {low: 1e-4, high: 0.1, log: true}
