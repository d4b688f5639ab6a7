"""The model file: its card, its tensors, and the meaning of its knots."""
