# 32 PPO configs on CartPole at once. A score of 475 counts as solved, and 500 is the most.
env: CartPole-v1
algo: ppo
total_steps: 100_000
trials: 32
search: sobol # one wave, with no trial stopped early
hparams:
  n_envs: 4
  n_steps: 128
  n_epochs: 4
  batch_size: 128
  learning_rate: {low: 1e-4, high: 1e-2, log: true}
  gamma: {low: 0.95, high: 0.999}
  gae_lambda: {low: 0.8, high: 1}
  ent_coef: {low: 1e-5, high: 0.03, log: true}
  clip_range: {choice: [0.1, 0.2, 0.3]}
