"""What the eager operators of a captured step waste."""
