"""A finished run whose summary names a baseline. 0.2.0 made it by running this file as a module."""

import jaxtune as jt
from jaxtune.report.outcome import outcome
from tests.support import ROOT

RUN = ROOT / "tests" / "store" / "release-0.2.0" / "baseline"


def test_its_winner_is_still_compared_with_its_baseline():
    result = jt.load(RUN)
    assert result.summary["validation"]["baseline"] == 0
    assert "the baseline (trial 0, with the default values)" in outcome(result)


if __name__ == "__main__":
    jt.tune(
        env="CartPole-v1",
        algo="a2c",
        total_steps=96,
        hparams={"n_envs": 2, "net_arch": [4], "learning_rate": jt.Range(1e-3, 0.1, log=True)},
        include=[{}],
        trials=2,
        eval={"every": 96, "episodes": 3},
        validate={"retrainings": 6},
        out="baseline",
    )
