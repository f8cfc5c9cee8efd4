"""The cost model: how long each launch and library call takes, and why. CONTRIBUTING.md describes it."""
