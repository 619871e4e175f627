"""One pure builder for each object that a TextGenService or a TextGenGateway owns."""
