"""Rearranging any learner's or environment's code so that an accelerator runs it in few kernels.

Launching a kernel takes microseconds, and most steps of RL compute for less than that. Nothing
here changes a result, beyond rounding.
"""
