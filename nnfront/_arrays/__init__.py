"""Floor 2: plain arrays, their views, placement, random keys and modes. It uses ``_state``."""
