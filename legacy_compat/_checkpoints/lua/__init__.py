"""The networks of Lua Torch's ``nn`` package, as nnfront modules."""
