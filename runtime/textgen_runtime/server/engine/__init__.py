"""The front's side of the engine: calling it, learning what it serves, and noticing when it hangs."""
