"""The RL algorithms, each written as pure functions that train one member of a population."""
