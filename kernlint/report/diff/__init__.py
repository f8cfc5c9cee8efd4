"""What changed between two dumps: its records, and its wording."""
