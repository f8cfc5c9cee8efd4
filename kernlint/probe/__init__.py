"""The only code that imports torch or Triton. It needs nothing else in the user's Python.

There it is loaded under the name `kernlint_probe`, so its modules import each other relatively.
"""
