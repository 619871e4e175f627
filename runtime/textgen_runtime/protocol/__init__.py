"""The versioned messages between the operator and pods, whose two ends may be of different releases."""
