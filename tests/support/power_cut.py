"""What a disk may hold after a power cut, worked out from the system calls that strace saw.

Run as a program, this is the work that is traced.
"""

import os
import queue
import re
import sys
import threading
from dataclasses import dataclass
from pathlib import Path

CALLS = "openat,?mkdir,mkdirat,write,writev,sendto,fsync,fdatasync,?rename,?renameat,renameat2,linkat,?unlink,unlinkat"
STRACE = [
    "--follow-forks",
    "--successful-only",
    "--seccomp-bpf",
    "-y",
    "-xx",
    "-s9999999",
    f"--trace={CALLS}",
]
_HEX = r"((?:\\x..)*)"
_UNIMPORTANT = re.compile(r"\.lock$|/status-")


@dataclass(eq=False)
class Node:
    # None for a folder.
    content: bytes | None
    synced: int = 0


class Disk:
    """Bytes last once their file is synced, and a name lasts once its folder is. Files only grow."""

    def __init__(self, root):
        self.root, self.acknowledged = root, 0
        self.names = {path: Node(content, len(content or b"")) for path, content in listing(root).items()}
        self.synced_names = dict(self.names)

    def apply(self, line):
        if not (call := re.match(r"\d+ +(\w+)\((.*)\) += (\d+)", line)):
            return
        name, arguments, result = call.groups()
        texts = [_bytes(text) for text in re.findall(f'"{_HEX}"', arguments)]
        if name in ("write", "writev", "sendto", "fsync", "fdatasync"):
            opened = re.match(rf"\d+<{_HEX}>", arguments)
            path, data = Path(os.fsdecode(_bytes(opened[1])) if opened else ""), b"".join(texts)
            if data.startswith(b"HTTP/1.1 204"):
                self.acknowledged += 1
            elif "sync" in name:
                self._sync(path)
            elif path in self.names:
                self.names[path].content += data[: int(result)]
            return
        path, target = (Path(os.fsdecode(text)) for text in (texts[0], texts[-1]))
        if self.root not in path.parents or _UNIMPORTANT.search(str(path)):
            return
        if name.startswith("mkdir"):
            self.names[path] = Node(None)
        elif name == "openat" and "O_CREAT" in arguments:
            self.names[path] = Node(b"")
        elif name == "linkat":
            self.names[target] = self.names[path]
        elif name.startswith("rename"):
            self.names[target] = self.names.pop(path)
        elif name.startswith("unlink"):
            del self.names[path]

    def _sync(self, path):
        node = self.names.get(path)
        if node and node.content is not None:
            node.synced = len(node.content)
        else:
            others = {name: node for name, node in self.synced_names.items() if name.parent != path}
            self.synced_names = others | {
                name: node for name, node in self.names.items() if name.parent == path
            }

    def outcomes(self):
        """Only what is synced; that and the deletions; every name; every name with half of its new bytes."""
        undeleted = {path: node for path, node in self.synced_names.items() if path in self.names}
        for names, share in ((self.synced_names, 0), (undeleted, 0), (self.names, 0), (self.names, 0.5)):
            yield frozenset(
                (path.relative_to(self.root), _left_of(node, share))
                for path, node in names.items()
                if all(parent in names for parent in path.parents if self.root in parent.parents)
            )


def _left_of(node, share):
    return node.content and node.content[: node.synced + int(share * (len(node.content) - node.synced))]


def _bytes(escaped):
    return bytes.fromhex(escaped.replace("\\x", ""))


def listing(root):
    paths = (path for path in root.rglob("*") if not _UNIMPORTANT.search(str(path)))
    return {path: path.read_bytes() if path.is_file() else None for path in paths}


def lay_out(outcome, root):
    root.mkdir()
    for path, content in sorted(outcome, key=lambda entry: entry[0]):
        (root / path).mkdir() if content is None else (root / path).write_bytes(content)


def _work(root, task, *bodies):
    """`collect` stores the bodies, `die` is killed between its commit and that commit's sync."""
    from faults import post
    from vdiscope.config import durable
    from vdiscope.config.folder import DataFolder
    from vdiscope.engine.cycle import Jobs
    from vdiscope.server import collector_process

    folder = DataFolder.at(root).create()
    if task == "compact":
        return Jobs(folder).compact(settle=True)
    if task == "die":
        sync_file = durable.sync_file
        durable.sync_file = lambda path: os._exit(0) if b'"txn"' in path.read_bytes() else sync_file(path)
    stop, ready = threading.Event(), queue.Queue()
    collector = threading.Thread(target=collector_process.run, args=(folder, "127.0.0.1:0", stop, ready.put))
    collector.start()
    address = ready.get(timeout=60)
    statuses = [post(address, body).status for body in bodies]
    stop.set()
    collector.join()
    assert set(statuses) == {204}


if __name__ == "__main__":
    _work(*sys.argv[1:])
