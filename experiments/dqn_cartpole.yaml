# Tune DQN in its built-in space.
env: CartPole-v1
algo: dqn
total_steps: 60_000
trials: 48
space: default
