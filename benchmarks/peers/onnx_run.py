"""A policy.onnx on the steps of inputs.npz, with nothing but onnxruntime and NumPy."""

import json
import sys
from pathlib import Path

import numpy as np
import onnxruntime

TYPES = {"float": "f4", "double": "f8"}

folder = Path(json.loads(Path(sys.argv[1]).read_text())["folder"])
session = onnxruntime.InferenceSession(folder / "policy.onnx")
steps, ports = dict(np.load(folder / "inputs.npz")), {x.name: x for x in session.get_inputs()}
feed, actions = {}, []
if "state" in ports:
    feed["state"] = np.zeros((100, ports["state"].shape[1]), np.float32)
for t in range(10):
    for name, column in steps.items():
        kind = ports[name].type.removeprefix("tensor(").removesuffix(")")
        feed[name] = column[t].astype(TYPES.get(kind, kind))
    action, *state = session.run(None, feed)
    feed |= {"state": state[0]} if state else {}
    actions.append(action.tolist())
print(json.dumps(actions))
