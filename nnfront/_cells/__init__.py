"""Floor 3: parameters, buffers and hooks. It uses floors 1 and 2."""
