"""The soak: faults in seeded order on the test cluster, under steady load, with every request counted and judged."""
