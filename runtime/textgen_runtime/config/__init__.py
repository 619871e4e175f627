"""From the resource to what its pods are told. Pure: the operator and the CLI both call it."""
