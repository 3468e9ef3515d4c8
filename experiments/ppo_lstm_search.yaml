# The wide search, with a layer-normalised LSTM.
# Long rollouts go past total_steps, and the run warns of that.
env: CartPole-v1
algo: ppo
total_steps: 10_000
trials: 1000
search: tpe
hparams:
  n_envs: 4
  network: lstm
  lstm_hidden_size: 64
  layer_norm: true
  batch_size: null  # the whole rollout
  n_steps: {low: 16, high: 2048, log: true}
  n_epochs: {low: 1, high: 48, log: true}
  learning_rate: {low: 1e-5, high: 1, log: true}
  gamma: {low: 0.9, high: 0.9999}
  ent_coef: {low: 1e-8, high: 0.1, log: true}
  clip_range: {low: 0.1, high: 0.4}
  gae_lambda: {low: 0.8, high: 1}
