"""The past: THNN under its old names, and old checkpoints."""
