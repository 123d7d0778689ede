"""Floor 3: finds bad values in a jaxpr, and keeps the old state. It uses floors 1 and 2."""
