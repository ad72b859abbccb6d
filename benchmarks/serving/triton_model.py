"""A Python-backend model for Triton's sequence batcher. It runs in Triton's own environment.

It does the same job as `believer serve`, without the checks: it keeps each sequence's memory and
last action, draws noise, and runs each batch through onnxruntime on one thread.
"""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import triton_python_backend_utils as triton


class TritonPythonModel:
    def initialize(self, arguments):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        path = Path(arguments["model_repository"], "1", "agent.onnx")
        self.session = onnxruntime.InferenceSession(str(path), options, ["CPUExecutionProvider"])
        self.inputs = [node.name for node in self.session.get_inputs()]
        spec = json.loads(self.session.get_modelmeta().custom_metadata_map["believer"])
        self.noise_size = spec["noise_size"]
        self.memory = np.zeros((4096, spec["memory_size"]), np.float32)
        self.action = np.zeros((4096, *spec["action"]["shape"]), spec["action"]["dtype"])
        self.rng = np.random.default_rng(0)

    def execute(self, requests):
        slots = [request.correlation_id() % len(self.memory) for request in requests]
        start = triton.TRITONSERVER_REQUEST_FLAG_SEQUENCE_START
        observations = [request.inputs()[0].as_numpy() for request in requests]
        feeds = {
            "observation": np.concatenate(observations),
            "previous_action": self.action[slots],
            "first": np.array([bool(request.flags() & start) for request in requests]),
            "memory": self.memory[slots],
            "noise": self.rng.standard_normal((len(slots), self.noise_size), np.float32),
        }
        feeds = {name: feeds[name] for name in self.inputs}
        actions, self.memory[slots] = self.session.run(["action", "next_memory"], feeds)
        self.action[slots] = actions
        rows = actions.reshape(len(slots), 1, -1)
        return [triton.InferenceResponse([triton.Tensor("action", row)]) for row in rows]
