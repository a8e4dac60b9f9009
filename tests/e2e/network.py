"""Hosts that are network namespaces, joined by a bridge in another."""

import os
import subprocess


class Network:
    def __init__(self):
        self.switch = f"troupe{os.getpid()}s"
        self.hosts = [f"troupe{os.getpid()}h{index}" for index in range(3)]

    def address(self, host):
        return f"10.99.0.{host + 1}"

    def build(self):
        self._ip(self.switch, "link add bridge0 up type bridge")
        for host, name in enumerate(self.hosts):
            subprocess.run(["ip", "netns", "add", name], check=True)
            self._ip(self.switch, f"link add port{host} up type veth peer name eth0 netns {name}")
            self._ip(name, f"address add {self.address(host)}/24 dev eth0")
            self._ip(name, "link set eth0 up")
            self._ip(name, "link set lo up")
            self.plug(host)

    def plug(self, host):
        self._ip(self.switch, f"link set port{host} master bridge0")

    def unplug(self, host):
        """Its packets vanish, with no error at either end."""
        self._ip(self.switch, f"link set port{host} nomaster")

    def _ip(self, namespace, command):
        subprocess.run(["ip", "-n", namespace, *command.split()], check=True)
