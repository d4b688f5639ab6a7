"""Building, cutting, measuring, running and quantising ONNX graphs."""
