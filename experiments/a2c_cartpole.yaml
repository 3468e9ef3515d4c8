# One A2C config that solves CartPole (475), on five seeds.
env: CartPole-v1
algo: a2c
total_steps: 500_000
seeds: 5
hparams:
  n_envs: 8
  lr_schedule: linear
