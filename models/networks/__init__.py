"""The networks in PyTorch: architectures, heads and export. Prediction never imports them."""
