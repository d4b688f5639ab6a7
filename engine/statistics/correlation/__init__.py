"""How the errors of neighbouring pixels go together."""
