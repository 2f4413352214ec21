"""Find what is wrong with a host or between hosts, and say how to cure it."""
