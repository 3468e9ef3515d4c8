# Stable-Baselines3's defaults, with rejax's default network.
env: Pendulum-v1
algo: sac
total_steps: 1000
trials: 32
search: sobol
hparams:
  learning_rate: {low: 1e-4, high: 1e-2, log: true}
  net_arch: [64, 64]
  buffer_size: 1000
  learning_starts: 0
