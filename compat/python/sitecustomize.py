"""Keeps a test's process on loopback. Python imports this at start.

The SDK learns its own address by connecting a UDP socket to a public one. Refused, it uses 127.0.0.1.
"""

import sys


def refuse_other_hosts(event, args):
    if event == "socket.connect" and args[1][0] != "127.0.0.1":
        raise OSError(f"tests stay on loopback, and {args[1]} is not on it")


sys.addaudithook(refuse_other_hosts)
