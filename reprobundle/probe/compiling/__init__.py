"""Follow torch.compile, and audit the graphs that it compiles."""
