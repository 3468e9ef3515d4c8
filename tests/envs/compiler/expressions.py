"""Holding many small functions to Python, in one traced program."""

import copy
import inspect
import warnings

import jax
import jax.numpy as jnp
import numpy as np

from jaxtune.envs.compiler.data import ragged
from jaxtune.envs.compiler.data.operands import as_array, widened
from jaxtune.envs.compiler.python.calls import new_machine
from jaxtune.envs.compiler.refusal import Refusal
from jaxtune.envs.compiler.symbolic import heap
from jaxtune.envs.compiler.symbolic.conditions import Path
from jaxtune.envs.compiler.symbolic.machine import Flow, first_failure
from jaxtune.envs.compiler.symbolic.values import ARRAY, Opaque, Tensor, data_of


def _taken_by(function, inputs):
    return {name: inputs[name] for name in inspect.signature(function).parameters}


def _interpreted(function, example, inputs):
    """Its result, the rows of that which count, and its fault."""
    state = new_machine()
    with state.running():
        state.flow = Flow(np.uint64(0), Path(lambda: True))
        values = {}
        for name, data in _taken_by(function, inputs).items():
            if isinstance(example[name], np.ndarray):
                values[name] = heap.new(np.ndarray, Tensor(data, ARRAY))
            else:
                values[name] = Tensor(data, frozenset({type(example[name])}))
        content = widened(as_array(state.call(function, **values)))
        if isinstance(content, Opaque):
            raise content.reason
        rows = content.length.data if ragged.is_ragged(content) else None
        return jnp.asarray(data_of(content)), rows, first_failure(state.flow.failures)[0]


def _problem(function, inputs, twin, rtol):
    data, rows, fault = twin
    try:
        with warnings.catch_warnings(action="ignore"):
            real = np.asarray(function(**copy.deepcopy(_taken_by(function, inputs))))
    except Exception as error:
        return None if fault else f"Python raises {error!r}"
    data = data if rows is None else data[:rows]
    if fault:
        return f"the twin has a fault, and Python gives {real!r}"
    if (data.dtype, data.shape) == (real.dtype, real.shape):
        tolerance = rtol * (1e5 if real.dtype == np.float32 else 1)
        if np.allclose(data, real, tolerance, tolerance, equal_nan=True):
            return None
    return f"the twin gives {data!r}, and Python {real!r}"


def _text_of(function):
    code = function.__code__
    return f"{code.co_name} at line {code.co_firstlineno}"


def differences(functions, cases, rtol=1e-11):
    """Each function takes some of a case's entries by name. With no `rtol`, XLA optimizes fully."""
    found = []

    def all_of_them(inputs):
        results = {}
        for nth, function in enumerate(functions):
            try:
                results[nth] = _interpreted(function, cases[0], inputs)
            except Exception as error:
                found.append(f"{_text_of(function)} is not compiled: {error!r}")
        return results

    options = {"xla_backend_optimization_level": 0} if rtol else {}
    with jax.enable_x64(True):
        arrays = [jax.tree.map(np.asarray, case) for case in cases]
        compiled = jax.jit(all_of_them).lower(arrays[0]).compile(options)
        for place, case in enumerate(cases):
            for nth, twin in jax.device_get(compiled(arrays[place])).items():
                if problem := _problem(functions[nth], case, twin, rtol):
                    found.append(f"{_text_of(functions[nth])}, case {place}: {problem}")
    return "\n".join(found)


def is_refused(function, case):
    with jax.enable_x64(True):
        try:
            jax.eval_shape(
                lambda x: _interpreted(function, case, x), jax.tree.map(np.asarray, case)
            )
        except Refusal:
            return True
    return False
