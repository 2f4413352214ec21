"""Devices, their memory, and the array itself. Nothing here generates a kernel."""
