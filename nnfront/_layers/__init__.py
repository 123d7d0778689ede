"""Floor 5: the layers, which hold state and call ``functional``. It uses floors 1 to 4."""
