"""Floor 4: ``Module``, its call, its state dict and its containers. It uses floors 1 to 3."""
