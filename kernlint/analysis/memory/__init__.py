"""What is alive when: in one graph, and through a training step."""

from kernlint.analysis.memory.lifetimes import Lifetime, Timeline, live_bytes

__all__ = ["Lifetime", "Timeline", "live_bytes"]
