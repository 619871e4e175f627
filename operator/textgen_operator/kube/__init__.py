"""The API client, object names, drift and the work queue. Nothing here knows of models."""
