"""Floor 2: finds an input that is read again after ``inplace=True``. It uses ``_state``."""
