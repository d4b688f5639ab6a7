"""The networks in PyTorch: architectures, heads and export. Only training imports this package."""
