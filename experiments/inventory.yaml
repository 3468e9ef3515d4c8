# The most profit, with stock-outs under 2% of demand. The learner does not see the constraint, so
# the search also looks for the penalty that teaches it. Every trial is scored without the penalty.
env: inventory.py:Inventory
algo: ppo
total_steps: 51_200
trials: 32
search: auto
eval:
  constraints:
    info.stockouts: {max: 0.02}
  record: [info.stock]
hparams:
  n_envs: 8
  n_steps: 64
  n_epochs: 4
  batch_size: 128
  gamma: 0.9
  norm_reward: true
  net_arch: [32, 32]
  learning_rate: {low: 3e-4, high: 1e-2, log: true}
  env:
    penalty: {low: 0.1, high: 100, log: true}
