"""From a run folder to a checked ONNX file."""
