# The standard workload of the speed benchmark.
env: CartPole-v1
total_steps: 51_200
trials: 32
search: sobol
hparams:
  n_envs: 4
  n_steps: 128
  n_epochs: 4
  batch_size: 128
  learning_rate: {low: 1e-4, high: 1e-2, log: true}
