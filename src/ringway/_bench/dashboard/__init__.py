"""Serve reports live, and start and watch sweeps. No torch."""
