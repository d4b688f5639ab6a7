"""The engine runs the jobs, such as training and prediction. It never imports QGIS."""

import os

# ONNX Runtime and OpenVINO report usage over the network, unless these variables are set before
# they are imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
