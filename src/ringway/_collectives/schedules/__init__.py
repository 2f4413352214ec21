"""The algorithms: pure functions from a rank's place and a length to its schedule."""
