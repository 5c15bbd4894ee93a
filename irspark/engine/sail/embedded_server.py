"""Start a Sail server inside this process that only this process can connect to.

Sail has no authentication and listens only on TCP, and a client can run any code. So its port is
closed as soon as this process has connected, and that one connection lasts as long as the session.
"""

import ctypes
import json
import os
import signal
import socket
import stat
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from pyspark.sql import SparkSession

from irspark.engine.sail.temporary_directory import TemporaryDirectory
from irspark.errors import ErrorCode, InputError

_SAIL_ENVIRONMENT = {
    "RUST_LOG": "off",
    # Retain freed memory for one second, because the next stage would page-fault it in again.
    "MIMALLOC_PURGE_DELAY": "1000",
    "SAIL_EXECUTION__BATCH_SIZE": "65536",
    # Without a memory pool Sail never spills, and its memory grows with the input.
    "SAIL_RUNTIME__MEMORY_POOL__TYPE": "greedy",
    "SAIL_RUNTIME__MEMORY_POOL__GREEDY__MAX_SIZE": str(5 << 29),
    "SAIL_RUNTIME__TEMPORARY_FILES__MAX_SIZE": str(1 << 50),
    "SAIL_PARQUET__COMPRESSION": "snappy",
    # Abandon dictionary encoding early for high-cardinality columns, such as most measures.
    "SAIL_PARQUET__DICTIONARY_PAGE_SIZE_LIMIT": str(256 << 10),
    "SAIL_SPARK__SESSION_TIMEOUT_SECS": str(365 * 86400),
}
_CHANNEL_OPTIONS = [
    ("grpc.enable_http_proxy", 0),
    ("grpc.client_idle_timeout_ms", 2**31 - 1),  # The maximum value disables the timeout.
    ("grpc.use_local_subchannel_pool", 1),
]
_temporary_directories: dict[SparkSession, TemporaryDirectory] = {}
_startup_lock = threading.Lock()


def get_session() -> SparkSession:
    """Return the local engine's session, and start the server if no session is running."""
    validate_not_forked()
    with _startup_lock:
        for spark in _temporary_directories:
            if not spark.is_stopped:  # type: ignore[attr-defined]
                return spark
        return _start_session()


def get_temporary_directory(spark: SparkSession) -> TemporaryDirectory | None:
    """Return the temporary directory of `spark`, or None if it is not a local engine's session."""
    return _temporary_directories.get(spark)


def validate_not_forked() -> None:
    """Raise InputError if this process was forked after the local engine started."""
    if any(directory.process_id != os.getpid() for directory in _temporary_directories.values()):
        raise InputError(
            ErrorCode.UNSUPPORTED_BY_ENGINE,
            "This process was forked after irspark's local engine started, and the engine's "
            'threads do not survive a fork. Use multiprocessing.get_context("spawn").',
        )


def _start_session() -> SparkSession:
    temporary_directory = TemporaryDirectory()
    spill_environment = {
        "SAIL_RUNTIME__TEMPORARY_FILES__PATHS": json.dumps([str(temporary_directory.path)])
    }
    for name, value in (_SAIL_ENVIRONMENT | spill_environment).items():
        os.environ.setdefault(name, value)

    import grpc
    from pysail.spark import SparkConnectServer
    from pyspark.sql.connect.client import DefaultChannelBuilder
    from pyspark.sql.connect.client.retries import RetryPolicy
    from pyspark.sql.connect.session import SparkSession as ConnectSession

    # Sail installs a SIGINT handler that stops it permanently, so restore the original handler
    # after startup. Unlike the signal module, these C functions work in any thread.
    get_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(
        ("PyOS_getsig", ctypes.pythonapi)
    )
    set_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)(
        ("PyOS_setsig", ctypes.pythonapi)
    )
    original_handler = get_handler(signal.SIGINT)

    class SingleConnectionChannelBuilder(DefaultChannelBuilder):
        """Connects, then closes the port. It ignores another server's token in the environment."""

        token = None

        def toChannel(self) -> Any:
            # Initialize gRPC before the port opens.
            warm_up_channel = self._insecure_channel(self.endpoint)
            server.start()
            self._port = server.listening_address[1]
            channel = self._insecure_channel(self.endpoint)
            try:  # Any RPC connects, and does so sooner than waiting for channel readiness.
                with suppress(grpc.RpcError):
                    channel.unary_unary("/irspark/Connect")(b"", timeout=60)
            finally:
                _close_port(self._port)
            warm_up_channel.close()
            return channel

    class RetainInputsHook(ConnectSession.Hook):
        """Retains the input files of views and SQL results, whose plans the server stores."""

        def on_execute_plan(self, request: Any) -> Any:
            command = request.plan.command
            if command.WhichOneof("command_type") in ("create_dataframe_view", "sql_command"):
                temporary_directory.retain_plan_inputs(command.SerializeToString())
            return request

    class DecodingRetryPolicy(RetryPolicy):
        """Repeats a unary call, such as one for a schema, whose response could not be decoded.

        That is very rare. Other errors are final, because no call can reconnect to the closed port.
        """

        def can_retry(self, exception: BaseException) -> bool:
            is_unary = isinstance(exception, grpc.RpcError) and not isinstance(exception, Iterator)
            return is_unary and "Exception deserializing response" in str(exception)

    server = SparkConnectServer("127.0.0.1", 0)
    builder = SingleConnectionChannelBuilder("sc://127.0.0.1", _CHANNEL_OPTIONS)
    # PySpark's functions read this variable to select their classic or Connect implementation.
    os.environ["SPARK_CONNECT_MODE_ENABLED"] = "1"
    spark = (
        ConnectSession.builder.channelBuilder(builder)
        ._registerHook(lambda _: RetainInputsHook())
        .create()
    )
    # This reference keeps the server alive for as long as the session.
    spark._irspark_server = server  # type: ignore[attr-defined]
    spark.client.set_retry_policies([DecodingRetryPolicy(max_retries=2, initial_backoff=1)])
    # Recording each expression's call site costs more than building the expression.
    spark.conf.set("spark.python.sql.dataFrameDebugging.enabled", "false")
    set_handler(signal.SIGINT, original_handler)
    if _close_external_connections(builder._port):
        spark.stop()
        raise RuntimeError("Another process connected to the local engine as it started.")
    _temporary_directories[spark] = temporary_directory  # type: ignore[index]
    return spark  # type: ignore[return-value]


def _close_port(port: int) -> None:
    """Replace the listener on `port` with an unreachable socket, so that Sail keeps running."""
    for descriptor, ports in _list_tcp_sockets().items():
        if ports.local == port and ports.peer is None:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as unbound_socket:
                os.dup2(unbound_socket.fileno(), descriptor, inheritable=False)
            return
    raise RuntimeError("The local engine's port could not be closed.")


def _close_external_connections(port: int) -> bool:
    """Shut down other processes' connections to `port`, and return whether there were any."""
    sockets = _list_tcp_sockets()
    client_ports = {ports.local for ports in sockets.values() if ports.peer == port}
    external_descriptors = [
        descriptor
        for descriptor, ports in sockets.items()
        if ports.local == port and ports.peer not in client_ports
    ]
    for descriptor in external_descriptors:
        with suppress(OSError), socket.socket(fileno=os.dup(descriptor)) as connection:
            connection.shutdown(socket.SHUT_RDWR)
    return bool(external_descriptors)


class _SocketPorts(NamedTuple):
    local: int
    peer: int | None  # None if the socket is not connected.


def _list_tcp_sockets() -> dict[int, _SocketPorts]:
    """Return the ports of this process's TCP sockets, by file descriptor."""
    sockets: dict[int, _SocketPorts] = {}
    # With SOCK_NONBLOCK, Python does not change the socket's blocking mode for any default timeout.
    socket_type = socket.SOCK_STREAM | getattr(socket, "SOCK_NONBLOCK", 0)
    for descriptor in (int(entry.name) for entry in Path("/dev/fd").iterdir()):
        with suppress(OSError):
            if not stat.S_ISSOCK(os.fstat(descriptor).st_mode):
                continue
            with socket.socket(type=socket_type, fileno=os.dup(descriptor)) as duplicate:
                if duplicate.family in (socket.AF_INET, socket.AF_INET6):
                    local_port = duplicate.getsockname()[1]
                    # This entry remains if `getpeername` raises, as it does for a listener.
                    sockets[descriptor] = _SocketPorts(local_port, None)
                    sockets[descriptor] = _SocketPorts(local_port, duplicate.getpeername()[1])
    return sockets
