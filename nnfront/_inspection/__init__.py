"""Floor 6: ``summary``, ``capture`` and ``detect_anomaly``. It uses floors 1 to 5."""
