"""Hosts that are network namespaces of our own, joined by a switch in another. Needs root."""

import contextlib
import os
import subprocess


def can_make_hosts():
    return os.geteuid() == 0 and subprocess.run(["unshare", "--net", "true"]).returncode == 0


class Host:
    """It lasts until `stack` closes, or this process ends.

    Attributes:
        prefix: Runs a command there.
    """

    def __init__(self, stack, ip=None):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        holder = subprocess.Popen(["unshare", "--net", "sh", "-c", "echo; exec cat"], **pipes)
        stack.enter_context(holder)
        stack.callback(holder.kill)
        holder.stdout.readline()
        self.ip, self.pid = ip, holder.pid
        self.prefix = ("nsenter", f"--net=/proc/{holder.pid}/ns/net")

    def shell(self, script):
        subprocess.run([*self.prefix, "sh", "-ec", script], check=True)

    def unplug(self):
        self.shell("ip link set wire down")

    def plug_in(self):
        self.shell("ip link set wire up")


@contextlib.contextmanager
def network(count, rates=()):
    """Hosts 10.0.0.1 and up. The first ones' cables are limited to `rates`, such as "200mbit"."""
    with contextlib.ExitStack() as stack:
        switch = Host(stack)
        switch.shell("ip link add switch type bridge; ip link set switch up")
        hosts = [Host(stack, f"10.0.0.{number + 1}") for number in range(count)]
        for number, host in enumerate(hosts):
            switch.shell(
                f"ip link add port{number} type veth peer name wire netns {host.pid};"
                f"ip link set port{number} master switch up"
            )
            host.shell(f"ip addr add {host.ip}/24 dev wire; ip link set lo up")
            host.plug_in()
        for number, rate in enumerate(rates):
            limit = f"root tbf rate {rate} burst 32kb latency 200ms"
            switch.shell(f"tc qdisc add dev port{number} {limit}")
            hosts[number].shell(f"tc qdisc add dev wire {limit}")
        yield hosts
