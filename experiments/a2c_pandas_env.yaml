# A2C on a Gymnasium class written in pandas: one chosen config, and a few trials around it.
env: trading_pandas.py:Trading
algo: a2c
total_steps: 50_000
trials: 3
include:
  - {learning_rate: 0.001, ent_coef: 0.2}
hparams:
  activation_fn: relu
  net_arch: {pi: [256, 256, 128], vf: [256, 256, 128]}
  learning_rate: {low: 3e-4, high: 3e-3, log: true}
  lr_schedule: linear
  n_steps: 50
  gamma: 0.8
  gae_lambda: 1
  ent_coef: {low: 0.05, high: 0.4, log: true}
  vf_coef: 0.2
eval:
  env: {kwargs: {period: score}}
  metric: info.excess_return
