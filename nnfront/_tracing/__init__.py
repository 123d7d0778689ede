"""Floor 3: records what a traced function reads and changes. It uses floors 1 and 2."""
