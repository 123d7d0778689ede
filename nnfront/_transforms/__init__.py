"""JAX's transforms, made aware of the state in modules, optimizers and the random stream."""
