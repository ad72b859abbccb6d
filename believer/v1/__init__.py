"""The `believer.v1` protocol, generated from protos/believer/v1/agent.proto."""
