# One PPO config for three tasks that differ in their spaces, steps and scales of reward.
# A range holds the scores that count as 0 and 1: here random play's, and about the best there is.
tasks:
  - {env: CartPole-v1, total_steps: 51_200, range: [20, 500]}
  - {env: Acrobot-v1, range: [-500, -75]}
  - {env: Pendulum-v1, range: [-1200, -150]}
algo: ppo
total_steps: 102_400
trials: 32
search: auto
hparams:
  n_envs: 8
  n_steps: 128
  n_epochs: 8
  batch_size: 256
  norm_obs: true
  norm_reward: true
  learning_rate: {low: 1e-4, high: 1e-2, log: true}
  gamma: {low: 0.9, high: 0.999}
  ent_coef: {low: 1e-4, high: 0.1, log: true}
