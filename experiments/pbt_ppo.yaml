# Population Based Training of PPO on Acrobot, loop hyperparameters included.
# It works from trials=4 to trials=64. `jaxtune lineage` tells the winner's history.
env: Acrobot-v1
algo: ppo
total_steps: 200_000
trials: 16
scheduler: pbt
hparams:
  n_envs: 10
  norm_obs: true
  gae_lambda: {low: 0.95, high: 1}
  clip_range: {low: 0.01, high: 0.5}
  learning_rate: {choice: [1e-3, 5e-4, 1e-4, 5e-5, 1e-5]}
  n_epochs: {low: 1, high: 30}
  batch_size: {low: 128, high: 1024, step: 128}
  n_steps: {low: 250, high: 750, step: 250}
