"""The machine: devices, memory, processes, files, clocks and the console."""
