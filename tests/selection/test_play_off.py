"""Choosing among agents whose true values are known."""

import numpy as np
import pytest

from jaxtune.selection.objective import Objective
from jaxtune.selection.play_off import choose

BATCH = 16


def player(values, rng, noise, played=None):
    def play(agents, batches):
        if played is not None:
            played.append((agents, batches))
        luck = noise * rng.normal(size=(len(agents), 1, BATCH * len(batches)))
        return values[agents, None, None] + luck

    return play


@pytest.mark.parametrize(("agents", "batches"), [(8, 100), (32, 300), (256, 2000)])
def test_the_regret_is_at_most_a_third_of_one_evaluations_and_the_score_is_not_flattered(
    agents, batches
):
    rng, before, after, errors = np.random.default_rng(0), [], [], []
    for _ in range(300):
        values = rng.normal(size=agents)
        values = values[np.argsort(-(values + rng.normal(size=agents)))]
        choice = choose(
            player(values, rng, noise=np.sqrt(BATCH)), agents, batches, BATCH, Objective()
        )
        before.append(values.max() - values[0])
        after.append(values.max() - values[choice.agent])
        errors.append(choice.values.mean() - values[choice.agent])
    assert np.mean(after) <= np.mean(before) / 3
    assert abs(np.mean(errors)) < 0.05


@pytest.mark.parametrize("batches", [3, 10, 50, 400])
def test_it_keeps_to_its_batches_and_scores_on_ones_that_did_not_choose(batches):
    played = []
    choose(
        player(np.arange(40.0), np.random.default_rng(0), 1, played),
        40,
        batches,
        BATCH,
        Objective(),
    )
    assert sum(len(agents) * len(numbers) for agents, numbers in played) <= batches
    numbers = [number for _, its in played for number in its]
    assert numbers == list(range(1, len(numbers) + 1))


def test_lower_can_be_better_ties_go_to_the_first_and_an_agent_that_fails_is_out():
    def chosen(values, mode):
        play = player(np.array(values, float), np.random.default_rng(0), 0)
        choice = choose(play, len(values), 100, BATCH, Objective(mode))
        return choice and choice.agent

    assert chosen([3, 1, 2, 1], "min") == 1
    assert chosen([np.nan, 1, 2], "max") == 2
    assert chosen([np.nan, np.nan], "max") is None
