"""The relay for a list as `Sandbox.network`. The engine loads it at the first such list.

access.py       what the list allows, as pure functions
host_files.py   /etc/hosts and /etc/resolv.conf, which the child reads too
variables.py    the child's proxy and resolver variables
entrances.py    how the child's traffic reaches us, under each isolation
refusals.py     how we learn what a network namespace refused
relay.py        one child's relay: its connections, its limits and its end
names.py        look-ups, and the name server that the child asks
proxy.py        the HTTP proxy, for programs that cannot ask that name server
tunnel.py       connecting, and copying bytes both ways
sockets.py      socket calls on our own descriptors
"""
