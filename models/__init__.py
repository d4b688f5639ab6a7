"""Networks, distributions, the model card, and ONNX files. Only what trains imports torch."""
