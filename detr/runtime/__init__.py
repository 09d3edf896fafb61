"""The machine: devices, precisions, memory and processes."""
