"""The only code that imports torch or Triton. It needs nothing else in the user's Python."""
