# One A2C config that solves Acrobot (-100), on five seeds.
env: Acrobot-v1
algo: a2c
total_steps: 500_000
seeds: 5
hparams:
  n_envs: 16
  lr_schedule: linear
  norm_obs: true
  norm_reward: true
