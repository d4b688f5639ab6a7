"""The libraries and precisions that run a network. They take and give tensors, and know no scene."""
