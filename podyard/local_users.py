"""Finds out which user of this machine made a TCP connection, from Linux's sock_diag(7)."""

import ipaddress
import os
import socket
import struct

Address = tuple[str, int]

_NETLINK_SOCK_DIAG = 4
_SOCK_DIAG_BY_FAMILY = 20
_NLM_F_REQUEST = 1
_ALL_STATES = 0xFFFFFFFF
_NO_COOKIE = b"\xff" * 8
_TCP_LISTEN = 10

_HEADER = struct.Struct("=IHH8x")  # nlmsghdr: length, type, flags
_REQUEST = struct.Struct("=BB2xI")  # inet_diag_req_v2: family, protocol, states
_SOCKET_ID = struct.Struct("!HH16s16s4x8s")  # inet_diag_sockid: ports, addresses, cookie
_REPLY = struct.Struct("=xB62xII")  # inet_diag_msg: state, uid, inode


def is_trusted(uid: int | None) -> bool:
    """Return whether the user is root or the one that we run as."""
    return uid in (0, os.geteuid())


def owner(client: Address, server: Address) -> int | None:
    """Return the UID that holds the client's end of a connection, or None if nobody here does."""
    source, target = _unmapped(client[0]), _unmapped(server[0])
    if source.version != target.version:
        return None
    family = socket.AF_INET if source.version == 4 else socket.AF_INET6
    request = _REQUEST.pack(family, socket.IPPROTO_TCP, _ALL_STATES) + _SOCKET_ID.pack(
        client[1], server[1], source.packed, target.packed, _NO_COOKIE
    )
    header = _HEADER.pack(_HEADER.size + len(request), _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST)
    try:
        with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
            kernel.send(header + request)
            reply = kernel.recv(4096, socket.MSG_DONTWAIT)  # it was queued during the send
    except OSError:
        return None
    if _HEADER.unpack_from(reply)[1] != _SOCK_DIAG_BY_FAMILY:
        return None
    state, uid, inode = _REPLY.unpack_from(reply, _HEADER.size)
    # A socket that its program has closed has no inode, and is reported as root's. Where there is
    # no such connection, the kernel answers with any socket that listens on the client's port.
    return int(uid) if inode and state != _TCP_LISTEN else None


def _unmapped(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    address = ipaddress.ip_address(host)
    return getattr(address, "ipv4_mapped", None) or address
