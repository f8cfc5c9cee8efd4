"""Generated modules to the model. The only place that knows what a torch release emits."""
