"""The floor: a grpc.aio stream on uvloop that does no work. Run as a module, it is the server."""

import sys
from typing import Any

import grpc

from believer.deploy.event_loop import run
from benchmarks.serving.processes import Process, free_port

METHOD = "/Echo/Echo"


class Echo(Process):
    def __init__(self) -> None:
        port = free_port()
        super().__init__([sys.executable, "-m", __name__, port])
        self.wait_for_port(port)


class EchoDialogue:
    """Sends as many bytes as one observation has."""

    def __init__(self, size: int) -> None:
        self._requests = [bytes(size)]

    def requests(self, tick: int) -> list[bytes]:
        return self._requests

    def accept(self, reply: bytes) -> None:
        pass


async def _echo(requests: Any, context: grpc.aio.ServicerContext) -> None:
    while (request := await context.read()) is not grpc.aio.EOF:
        await context.write(request[:16])  # About the size of an action's reply.


async def _serve(port: str) -> None:
    methods = {"Echo": grpc.stream_stream_rpc_method_handler(_echo)}
    server = grpc.aio.server(handlers=[grpc.method_handlers_generic_handler("Echo", methods)])
    server.add_insecure_port(f"127.0.0.1:{port}")
    await server.start()
    await server.wait_for_termination()


if __name__ == "__main__":
    run(_serve(sys.argv[1]))
