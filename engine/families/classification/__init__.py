"""Classification: a probability for each class at each pixel."""
