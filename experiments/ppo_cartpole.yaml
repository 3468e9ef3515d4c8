# One PPO config that solves CartPole (475), on five seeds.
env: CartPole-v1
algo: ppo
total_steps: 100_000
seeds: 5
hparams:
  n_envs: 8
  n_steps: 32
  n_epochs: 20
  batch_size: 256
  learning_rate: 1e-3
  lr_schedule: linear
  gamma: 0.98
  gae_lambda: 0.8
