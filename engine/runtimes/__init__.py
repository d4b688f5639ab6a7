"""The ways to run a network, and the choice among them."""
