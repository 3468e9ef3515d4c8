# Stable-Baselines3's defaults, with its four steps for each gradient step taken side by side.
env: CartPole-v1
algo: dqn
total_steps: 20_000
trials: 32
search: sobol
hparams:
  learning_rate: {low: 1e-4, high: 1e-2, log: true}
  n_envs: 4
  train_freq: 1
  buffer_size: 20_000
  target_update_interval: 500
