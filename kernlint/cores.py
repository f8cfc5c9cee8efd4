"""How many processes are worth starting."""

import os

_BYTES_A_CAPTURE = 2 << 30  # of the host's memory


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def capture_workers(cores: float | None = None) -> int:
    """How many captures with no GPU can run side by side, on these cores or on all."""
    import psutil

    room = psutil.virtual_memory().available / _BYTES_A_CAPTURE
    return max(1, int(min(usable_cores() if cores is None else cores, room)))
