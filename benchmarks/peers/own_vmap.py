"""A file's `train` under a plain vmap over all configs, sharded over whatever devices there are."""

import json
import runpy
import sys
import time
from pathlib import Path

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

job = json.loads(Path(sys.argv[1]).read_text())
train, configs = runpy.run_path(job["file"])["train"], job["configs"]
hparams = {name: np.float32([config[name] for config in configs]) for name in configs[0]}
sharding = NamedSharding(Mesh(np.array(jax.devices()), ("trials",)), PartitionSpec("trials"))
arguments = jax.device_put((jax.random.split(jax.random.key(0), len(configs)), hparams), sharding)
compiled = jax.jit(jax.vmap(train)).lower(*arguments).compile()
started = time.perf_counter()
jax.block_until_ready(compiled(*arguments))
print(json.dumps({"seconds": time.perf_counter() - started}))
