"""Errors, safe writing, paths, devices, processes, and filling in the configs."""
