"""A torch-free program that plays the probe's part: `python program.py BEHAVIOUR`."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

from kernlint_probe import bootstrap

behaviour = sys.argv[1]
settings = json.loads(Path(os.environ["KERNLINT_PROBE"], "plugins.json").read_text())["verify"]
folder = Path(settings["folder"])
names = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "VLLM_CACHE_ROOT", "WANDB_MODE")
print(json.dumps({name: os.environ[name] for name in names}))

if behaviour == "crash":
    raise RuntimeError("the \x1b[31mkernel failed")
if behaviour == "oom":
    raise RuntimeError("CUDA out of memory. Trial to allocate 2.00 GiB")
if behaviour == "no-gpu":
    raise RuntimeError("Found no NVIDIA driver on your system.")
if behaviour == "hang" or (behaviour == "hang-while-asked" and Path("watched/hang").exists()):
    helper = subprocess.Popen(["sleep", "600"], start_new_session=True)
    Path("watched/pids.part").write_text(f"{os.getpid()} {helper.pid}")
    Path("watched/pids.part").rename("watched/pids")
    time.sleep(600)
if behaviour != "quit":
    output = {"shape": [1], "dtype": "float32", "not_finite": 0}
    value = 2 if behaviour == "wrong" else 1
    call = {"kind": "output", "inputs": [], "results": [{**output, "checksum": value, "sketch": [value]}]}
    record = {"outcome": "done", "step": "one step", "skipped_steps": 3, "torch_version": "2.11.0"}
    reading = {"wall_time_us": 100, "peak_bytes": 1000}
    record |= {"readings": [reading], "compile_seconds": 1, "calls": [call]}
    (folder / "draft").write_text(json.dumps(record))
    (folder / "draft").rename(folder / "reply.1.0.json")
    bootstrap.stop_program()
