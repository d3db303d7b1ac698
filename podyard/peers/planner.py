"""Makes one call to one planner, on a connection of its own. Importing this loads gRPC."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import grpc

from podyard.errors import Unreachable
from podyard.peers import planner_wire as wire
from podyard.settings.planners import PlannerTls
from podyard.text import one_line

_OPTIONS = (
    wire.MAX_BYTES,
    ("grpc.enable_http_proxy", 0),
    ("grpc.service_config_disable_resolution", 1),
    ("grpc.use_local_subchannel_pool", 1),  # or it would inherit the back-off of an earlier call
)


def request(namespace: str, pod_set: str, pod: str, eligible: Sequence[str]) -> bytes:
    """Return a serialized SchedulePlanRequest."""
    asked = wire.Request(
        namespace=namespace, podSet=pod_set, scheduledPod=pod, eligibleNodes=eligible
    )
    return bytes(asked.SerializeToString())


async def call(
    address: str | Path, host_name: str, tls: PlannerTls, asked: bytes, timeout: float
) -> dict[str, str]:
    """Call a planner, and return its assignments. Raises PodyardError.

    With TLS, the certificate must be for `host_name`.
    """
    target = f"unix:{address}" if isinstance(address, Path) else f"dns:///{address}"
    if tls.ca_file:
        credentials = grpc.ssl_channel_credentials(
            wire.pem(tls.ca_file), wire.pem(tls.key_file), wire.pem(tls.cert_file)
        )
        options = (*_OPTIONS, ("grpc.ssl_target_name_override", host_name))
        channel = grpc.aio.secure_channel(target, credentials, options)
    else:
        channel = grpc.aio.insecure_channel(target, _OPTIONS)
    async with channel:
        build: Any = channel.unary_unary(
            f"/{wire.SERVICE}/{wire.METHOD}", response_deserializer=wire.Response.FromString
        )
        try:
            reply = await build(asked, timeout=timeout)
        except grpc.aio.AioRpcError as error:
            if error.code() is grpc.StatusCode.DEADLINE_EXCEEDED:
                raise TimeoutError from None
            details = one_line(error.details() or "").rpartition("last error: ")[2]
            raise Unreachable(f"{error.code().name}: {details[:300]}") from None
    if reply is None:
        raise Unreachable("its answer is not a SchedulePlanResponse")
    return dict(reply.assignments)
