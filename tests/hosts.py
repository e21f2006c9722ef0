"""Two hosts on this machine: network namespaces, joined by a cable and by nothing else."""

import contextlib
import os
import subprocess
import sys
import uuid

ADDRESSES, CABLE = ("10.77.0.1", "10.77.0.2"), "cable"


class NoHosts(Exception):
    pass


def ip(*words):
    subprocess.run(["ip", *words], check=True, capture_output=True, text=True)


class Hosts:
    def __init__(self):
        self.names, self.launchers = [f"breakeven-{uuid.uuid4().hex[:8]}" for _ in ADDRESSES], []

    def connect(self):
        try:
            for name in self.names:
                ip("netns", "add", name)
            first, second = self.names
            ip("-n", first, "link", "add", CABLE, "type", "veth", "peer", "name", CABLE, "netns", second)
        except (OSError, subprocess.CalledProcessError) as error:
            cause = getattr(error, "stderr", None) or error
            raise NoHosts(f"network namespaces need iproute2 and the rights of root: {cause}") from None
        for name, address in zip(self.names, ADDRESSES, strict=True):
            ip("-n", name, "address", "add", f"{address}/24", "dev", CABLE)
            for link in ("lo", CABLE):
                ip("-n", name, "link", "set", link, "up")

    def cut(self):
        ip("-n", self.names[1], "link", "set", CABLE, "down")

    def launch(self, node, arguments, folder, environment=os.environ, processes=1, before=()):
        """torchrun on one of them. What it prints goes to NODE.log."""
        torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", f"--node-rank={node}"]
        torchrun += [f"--nproc-per-node={processes}", f"--master-addr={ADDRESSES[0]}", "--master-port=29500"]
        with (folder / f"{node}.log").open("w") as log:
            command = [
                *before,
                "ip",
                "netns",
                "exec",
                self.names[node],
                *torchrun,
                "-m",
                "breakeven",
                *arguments,
            ]
            settings = dict(environment) | {"GLOO_SOCKET_IFNAME": CABLE}
            self.launchers.append(subprocess.Popen(command, cwd=folder, env=settings, stdout=log, stderr=log))

    def statuses(self, limit=120):
        return [each.wait(limit) for each in self.launchers]

    def close(self):
        for name in self.names:
            with contextlib.suppress(OSError, subprocess.CalledProcessError):
                for pid in subprocess.check_output(
                    ["ip", "netns", "pids", name], stderr=subprocess.DEVNULL
                ).split():
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(int(pid), 9)
                ip("netns", "delete", name)
        self.statuses()


@contextlib.contextmanager
def two_hosts():
    with contextlib.closing(Hosts()) as hosts:
        hosts.connect()
        yield hosts
