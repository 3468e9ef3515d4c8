# One PPO config that solves Acrobot (-100), on five seeds.
env: Acrobot-v1
algo: ppo
total_steps: 400_000
seeds: 5
hparams:
  n_envs: 16
  n_steps: 128
  n_epochs: 4
  batch_size: 128
  learning_rate: 5e-4
  lr_schedule: linear
  gae_lambda: 0.94
  norm_obs: true
  norm_reward: true
