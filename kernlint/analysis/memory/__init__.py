"""What is alive when: in one graph, and through a training step."""
