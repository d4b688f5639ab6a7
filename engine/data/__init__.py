"""What a model learns from: bands, labels, their pairing with scenes, chips and folds."""
