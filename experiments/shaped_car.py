"""MountainCar with a bonus for speed. Without one, a random policy never reaches the goal."""

import gymnax

import jaxtune as jt


class ShapedCar(jt.Env):
    max_steps = 200

    def __init__(self, bonus=0.0):
        self.bonus = bonus
        self.car, self.params = gymnax.make("MountainCar-v0")
        self.observation_space = self.car.observation_space(self.params)
        self.action_space = self.car.action_space(self.params)

    def reset(self, key, params):
        obs, state = self.car.reset_env(key, params)
        return state, obs

    def step(self, key, state, action, params):
        obs, state, reward, *_ = self.car.step_env(key, state, action, params)
        reward += self.bonus * abs(state.velocity)
        return jt.Step(state, obs, reward, terminated=state.position >= params.goal_position)
