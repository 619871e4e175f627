"""What to write, given what was observed. Pure: no I/O, no clock, and no memory of the plan before."""
