"""Keeps a Python process on this machine: OpenHands and litellm look things up as they please.

It acts in each process that has this folder on its PYTHONPATH.
"""

import os
import socket
import sys

os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
sys.dont_write_bytecode = False  # compiling OpenHands takes 15 seconds at each start
LOCAL = (None, "", "localhost", "127.0.0.1", "::1", "0.0.0.0")


def refuse_other_hosts(event, arguments):
    if event == "socket.getaddrinfo":
        host = arguments[0].decode() if isinstance(arguments[0], bytes) else arguments[0]
        if host not in LOCAL:
            raise socket.gaierror(socket.EAI_NONAME, f"the tests do not reach {host}")


sys.addaudithook(refuse_other_hosts)
