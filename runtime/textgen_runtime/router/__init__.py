"""The router: chooses a pod for each request, holds requests while there is none, and relays the bytes.

Checks, presets and limits stay in the front. It has no Kubernetes credentials, and so works while the operator is down.
"""
