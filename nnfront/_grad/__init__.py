"""Floor 5: ``nn.backward``, ``nn.grad`` and ``nn.Function``. It uses floors 1 to 4."""
