"""What a repository keeps for kernlint: its configuration and baselines."""
