"""What XLA's GPU compiler plans for an H100, found on a machine that has no GPU."""
