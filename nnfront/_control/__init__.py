"""Floor 5: ``checkpoint``, ``scan``, ``cond``, ``vmap`` and ``stack``. It uses floors 1 to 4."""
