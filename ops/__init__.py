"""Pure forward/backward pairs on arrays, and the registry that picks a kernel."""
