"""Project a step's time at other sizes and bandwidths, from a few measured steps."""
