"""Networks, distributions, the model card, and ONNX files.

Only `networks/` and the importer of PyTorch checkpoints need PyTorch.
"""
