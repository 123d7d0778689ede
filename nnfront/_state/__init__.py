"""How mutable objects take part in JAX's tracing. docs/architecture.md has the overview."""
