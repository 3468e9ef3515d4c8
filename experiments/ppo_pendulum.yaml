# One PPO config, with continuous actions, that passes -250 on Pendulum, on five seeds.
env: Pendulum-v1
algo: ppo
total_steps: 200_000
seeds: 5
hparams:
  n_envs: 4
  n_steps: 512
  n_epochs: 10
  batch_size: 128
  learning_rate: 1e-3
  lr_schedule: linear
  gamma: 0.9
  norm_reward: true
