"""Settings, errors, units and contracts. Nothing here imports torch."""
