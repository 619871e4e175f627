"""The decode loop: which sequences run in a step, and which token each takes."""
