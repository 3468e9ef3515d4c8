# A whole training function of one's own, tuned as it is.
train: plain_ppo.py:train
trials: 32
hparams:
  LR: {low: 1.0e-4, high: 1.0e-2, log: true}
  GAE_LAMBDA: {low: 0.8, high: 1.0}
  ENT_COEF: {low: 1.0e-4, high: 0.05, log: true}
