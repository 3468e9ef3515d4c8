# The speed benchmark's workload with large observations.
env: Breakout-MinAtar
total_steps: 10_240
trials: 32
search: sobol
hparams:
  n_envs: 32
  n_steps: 32
  n_epochs: 4
  batch_size: 256
  learning_rate: {low: 1e-4, high: 1e-2, log: true}
