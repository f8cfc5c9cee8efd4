"""Files, logs, traces and folders to generated modules, with a map back to the user's lines."""
