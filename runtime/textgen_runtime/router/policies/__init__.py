"""How a pod is chosen among those that could take a request. No policy does I/O or reads a clock."""
