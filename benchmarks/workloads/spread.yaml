# Three agents learn to cover three landmarks, with one policy.
env: jaxmarl:MPE_simple_spread_v3
total_steps: 1_000_000
eval: {episodes: 256, rank_by: last}
hparams:
  n_envs: 16
  n_steps: 128
  n_epochs: 4
  batch_size: 1536
  norm_obs: true
  norm_reward: true
  ent_coef: 0.01
  lr_schedule: linear
  learning_rate: {grid: [5.0e-4, 1.5e-3, 4.0e-3]}
  gamma: {grid: [0.9, 0.95, 0.99]}
