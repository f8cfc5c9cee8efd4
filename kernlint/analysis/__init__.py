"""Pure functions of the model: launch configs, registers, occupancy, memory and time."""
