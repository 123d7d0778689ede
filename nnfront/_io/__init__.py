"""Floor 5: saving, loading and exporting. It uses floors 1 to 4."""
