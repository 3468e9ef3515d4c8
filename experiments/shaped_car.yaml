# Search the weight of a shaped reward. Every trial is scored without the bonus.
env: shaped_car.py:ShapedCar
algo: ppo
total_steps: 102_400
trials: 16
search: sobol # no trial is stopped early, as all score -200 for a long time
hparams:
  n_envs: 8
  n_steps: 64
  n_epochs: 4
  batch_size: 128
  net_arch: [32, 32]
  learning_rate: {low: 3e-4, high: 1e-2, log: true}
  env:
    bonus: {low: 0.1, high: 1000, log: true}
