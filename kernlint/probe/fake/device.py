"""A stand-in for the CUDA runtime, loaded into this process alone.

The autograd engine and the choice of attention back end query CUDA from C++, beyond any Python patch.
A library whose symbols come before CUDA's own answers them.
"""

from __future__ import annotations

import ctypes
import importlib.util
import json
import os
import re
import subprocess
import sys
import types
from pathlib import Path
from typing import Any

from ..hooks import CONTROL_VARIABLE
from ..target import TargetError

_NEED_THE_DRIVER = ("PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_NVML_BASED_CUDA_CHECK")
_BUS_BITS = 4096  # any width will do: only its product with the memory clock is used


def load(card: dict[str, Any]) -> None:
    """Must run before torch is imported."""
    if "torch" in sys.modules:
        raise TargetError(f"{sys.executable} imports torch at start-up, before a GPU can be stood in for")
    headers = _header_folders(_cuda_major(card["oldest_torch"]))
    source = Path(__file__).with_suffix(".c")
    options = [f"-D{name}={value}" for name, value in _defines(card).items()]
    # Under the driver's name, it is also what torch finds when it opens the driver by itself.
    command = [*card["compiler"], "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", str(source), *options]
    command += [f"-I{path}" for path in headers]
    library = os.path.join(os.environ[CONTROL_VARIABLE], f"device.{os.getpid()}.so")
    built = subprocess.run([*command, "-o", library], capture_output=True, text=True)
    if built.returncode:
        raise TargetError(f"{command[0]} could not build the stand-in for CUDA:\n{built.stderr.strip()}")
    try:
        ctypes.CDLL(library, ctypes.RTLD_GLOBAL)
    except OSError as error:
        raise TargetError(f"cannot load the stand-in for CUDA ({error}); try another TMPDIR") from None
    for name in _NEED_THE_DRIVER:  # the program may have set them itself
        if name in os.environ:  # a capture still tells how the allocator was set
            os.environ[f"KERNLINT_{name}"] = os.environ.pop(name)
    os.environ["CUDA_VISIBLE_DEVICES"] = "0"


def give_triton_a_driver(card: dict[str, Any]) -> None:
    import torch
    import triton
    from triton.backends.compiler import GPUTarget

    properties = {
        "max_shared_mem": card["shared_per_block_optin"],
        "max_num_regs": card["registers_per_sm"],
        "multiprocessor_count": card["sms"],
        "warpSize": 32,
        "sm_clock_rate": _clock_khz(card),
        "mem_clock_rate": _memory_clock_khz(card),
        "mem_bus_width": _BUS_BITS,
    }
    driver = types.SimpleNamespace(
        get_current_target=lambda: GPUTarget("cuda", card["cc"], 32),
        get_current_device=lambda: 0,
        get_current_stream=lambda _device=None: 0,
        get_device_interface=lambda: torch.cuda,
        get_active_torch_device=lambda: torch.device("cuda", 0),
        get_empty_cache_for_benchmark=lambda: None,
        clear_cache=lambda _cache: None,
        utils=types.SimpleNamespace(get_device_properties=lambda _device: properties),
    )
    triton.runtime.driver.set_active(driver)
    torch._utils_internal.max_clock_rate = lambda *_: _clock_khz(card) // 1000  # it would ask nvidia-smi


def _clock_khz(card: dict[str, Any]) -> int:
    lanes = 64 if card["cc"] <= 80 else 128
    return int(card["fp32_flops"] / (2 * lanes * card["sms"]) / 1000)


def _memory_clock_khz(card: dict[str, Any]) -> int:
    return int(card["bandwidth"] / (2 * _BUS_BITS / 8) / 1000)


def _defines(card: dict[str, Any]) -> dict[str, object]:
    copied = (
        "sms registers_per_sm threads_per_sm threads_per_block blocks_per_sm shared_per_block "
        "shared_per_block_optin shared_per_sm l2_bytes memory_bytes"
    )
    return {
        **{name.upper(): card[name] for name in copied.split()},
        "PRODUCT": json.dumps(card["product"]),
        "MAJOR": card["cc"] // 10,
        "MINOR": card["cc"] % 10,
        "BUS_BITS": _BUS_BITS,
        "CLOCK_KHZ": _clock_khz(card),
        "MEMORY_CLOCK_KHZ": _memory_clock_khz(card),
    }


def _package_folders(name: str) -> list[Path]:
    spec = importlib.util.find_spec(name)
    return [Path(folder) for folder in (spec and spec.submodule_search_locations) or ()]


def _cuda_major(oldest_torch: list[int]) -> int:
    """Of the installed torch, read without importing it."""
    files = [folder / "version.py" for folder in _package_folders("torch")]
    text = next((file.read_text() for file in files if file.is_file()), None)
    if text is None:
        raise TargetError(f"{sys.executable} has no torch: give --python the interpreter that has it")
    stated = dict(re.findall(r"^(\w+)(?::[^=]+)? ?= ['\"](.+)['\"]", text, re.MULTILINE))
    version = stated.get("__version__", "")
    if "cuda" not in stated:
        raise TargetError(
            f"torch {version} in {sys.executable} is not a CUDA wheel, which CUDA code generation needs. "
            "Those install with no GPU: on Linux, `pip install torch` from PyPI gives one"
        )
    if list(map(int, re.findall(r"\d+", version)[:2])) < oldest_torch:
        oldest = ".".join(map(str, oldest_torch))
        raise TargetError(
            f"capturing with no GPU needs torch {oldest} or later; {sys.executable} has {version}"
        )
    if not _package_folders("triton"):
        raise TargetError(
            f"{sys.executable} has no triton: install the release that torch {version} requires"
        )
    return int(stated["cuda"].split(".")[0])


def _header_folders(major: int) -> list[Path]:
    """The layout of `cudaDeviceProp` changes with CUDA's major version, so the headers must be torch's."""
    tritons = [folder / "backends/nvidia/include" for folder in _package_folders("triton")]
    layouts = (f"cu{major}/include", "cuda_runtime/include")
    wheels = [root / layout for root in _package_folders("nvidia") for layout in layouts]
    toolkits = [Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "include")]
    for folder in [*wheels, *Path(sys.prefix).glob("targets/*/include"), *toolkits, *tritons]:
        api = folder / "cuda_runtime_api.h"
        text = api.read_text(errors="replace") if api.is_file() else ""
        found = re.search(r"#define CUDART_VERSION\s+(\d+)", text)
        if found and int(found[1]) // 1000 == major:
            return [folder, *tritons]  # the wheels lack `crt/`, which Triton has
    raise TargetError(f"found no CUDA {major} headers: install torch's nvidia-cuda-runtime, or set CUDA_HOME")
