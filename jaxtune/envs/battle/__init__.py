"""MAgent2's battle_v4 (Zheng et al. 2018; Farama Foundation), as pure functions."""
