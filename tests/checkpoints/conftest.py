# The corpus's writers need old versions of torch, so they are not imported for doctests.
collect_ignore = ["corpus"]
