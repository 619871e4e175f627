"""One pure builder for each object that a TextGenService owns."""
