"""What to tell people: the diagnosis of each pod, and the conditions and Events of the service. Pure."""
