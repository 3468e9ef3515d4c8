# SAC under Population Based Training. Each member keeps its own replay buffer.
env: Pendulum-v1
algo: sac
total_steps: 16_000
trials: 8
space: default
scheduler: {type: pbt, interval: 2000}
