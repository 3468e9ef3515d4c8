# The best PPO config for Acrobot that two minutes can find, on whatever machine runs this.
# `auto` is the search to start with. For a size of your own, write `trials: 64` in place of `budget`.
env: Acrobot-v1
algo: ppo
total_steps: 100_000
space: default
search: auto
budget: 2m
