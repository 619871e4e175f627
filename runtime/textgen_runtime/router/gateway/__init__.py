"""The gateway: the router's program with a table of services, of which it picks one by the model that is asked for."""
