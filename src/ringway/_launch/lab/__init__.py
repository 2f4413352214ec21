"""Run one job on several hosts, each reached through ssh."""
