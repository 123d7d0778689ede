"""The layers: each holds state and calls ``functional``."""
