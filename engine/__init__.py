"""The engine does the jobs. It never imports QGIS."""

import os

# Both runtimes report usage over the network unless told otherwise before they are imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
