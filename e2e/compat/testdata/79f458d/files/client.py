"""client.py HOST PORT [udp]: one IPv4 lookup and one exchange, so that a run's log is always the same."""

import socket
import sys

kind = socket.SOCK_DGRAM if sys.argv[3:] == ["udp"] else socket.SOCK_STREAM
with socket.socket(socket.AF_INET, kind) as connection:
    try:
        connection.connect((sys.argv[1], int(sys.argv[2])))
    except OSError:
        sys.exit(3)
    connection.sendall(b"hello")
    if kind == socket.SOCK_STREAM:
        connection.shutdown(socket.SHUT_WR)
        connection.makefile("rb").read()
    else:
        connection.recv(100)
