"""What the tests and the demo run on: real CPU engines, a small model and a one-node cluster."""
