"""Gives each run of requests.json to torch's own allocator, and prints the most that it held, or 0."""

import json
from pathlib import Path

import torch

torch.compile(torch.sin)(torch.ones(8, device="cuda"))


def reserved(requests, room):
    torch._C._cuda_emptyCache()
    torch._C._cuda_setMemoryFraction(room / torch.cuda.get_device_properties(0).total_memory, 0)
    torch._C._cuda_resetPeakMemoryStats(0)
    live = {}
    try:
        for number, size in requests:
            if size:
                live[number] = torch._C._cuda_cudaCachingAllocator_raw_alloc(size, 0)
            else:
                torch._C._cuda_cudaCachingAllocator_raw_delete(live.pop(number))
        return torch._C._cuda_memoryStats(0)["reserved_bytes"]["all"]["peak"]
    except torch.OutOfMemoryError:
        return 0
    finally:
        for address in live.values():
            torch._C._cuda_cudaCachingAllocator_raw_delete(address)


print("held", json.dumps([reserved(*run) for run in json.loads(Path("requests.json").read_text())]))
