"""Floor 4: ``nn.jit``, from the trace to the write-back. It uses floors 1 to 3."""
