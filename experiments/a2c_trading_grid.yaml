# 42 A2C configs at once on a trading environment. The wild learning rates harm no other trial.
# A score is the percent made beyond buying and holding, in 100 days that training never sees.
# Then test the winner: jaxtune evaluate DIR --env '{kwargs: {period: test}}'
env: trading_jax.py:Trading
algo: a2c
total_steps: 50_000
hparams:
  gamma: {grid: [0, 0.2, 0.4, 0.6, 0.8, 1]}
  learning_rate: {grid: [1, 0.1, 0.01, 1e-3, 1e-4, 1e-5, 1e-6]}
eval:
  env: {kwargs: {period: score}}
  metric: info.excess_return
