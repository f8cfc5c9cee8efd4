"""Generated code that computes something else than the program says."""
