"""The gRPC server behind `believer serve`. Start at `lifecycle.serve`."""
