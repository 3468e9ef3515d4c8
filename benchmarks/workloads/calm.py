"""PPO with a further term in its loss."""

import jaxtune as jt


class Calm(jt.PPO):
    def extra_loss(self, hp, params, batch):
        return {"output_loss": 0.01 * (batch.outputs**2).mean()}
