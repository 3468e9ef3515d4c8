"""A file's `train` under a plain vmap over all configs.

On jax 0.10.2 the batched QR of its initialisers can hang a CPU. It then gives no seconds.
"""

import json
import os
import runpy
import sys
import time
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import jax
import numpy as np

job = json.loads(Path(sys.argv[1]).read_text())
train, configs = runpy.run_path(job["file"])["train"], job["configs"]
hparams = {name: np.float32([config[name] for config in configs]) for name in configs[0]}
arguments = jax.device_put((jax.random.split(jax.random.key(0), len(configs)), hparams))
compiled = jax.jit(jax.vmap(train)).lower(*arguments).compile()
started = time.perf_counter()
running = ThreadPoolExecutor().submit(lambda: jax.block_until_ready(compiled(*arguments)))
has_hung = False
while not (running.done() or has_hung):
    before = time.process_time()
    has_hung = not wait([running], timeout=3).done and time.process_time() - before < 0.1
seconds = time.perf_counter() - started
print(json.dumps({"seconds": None if has_hung or not running.result() else seconds}), flush=True)
os._exit(0)  # a hung thread would keep it from ending
