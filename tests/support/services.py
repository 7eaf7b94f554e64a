"""An object store on loopback, for the tests of more than one machine."""

import json
import socket
import subprocess
from contextlib import ExitStack, suppress

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from harness import program, wait_for

BUCKET = "estate"
_KEY, _SECRET = "test-key", "test-secret"


def free_ports(count):
    with ExitStack() as stack:
        return [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)
        ]


class Seaweed:
    """SeaweedFS with one bucket. It keeps its data and its ports when it is started again."""

    def __init__(self, folder):
        self.folder, self.process = folder, None
        names = [
            f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")
        ]
        self._ports = dict(zip(names, free_ports(len(names)), strict=True))
        self.endpoint = f"http://127.0.0.1:{self._ports['s3.port']}"
        self.environment = {
            "AWS_ACCESS_KEY_ID": _KEY,
            "AWS_SECRET_ACCESS_KEY": _SECRET,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        session = boto3.Session(_KEY, _SECRET, region_name="us-east-1")
        once = Config(retries={"total_max_attempts": 1}, read_timeout=30)
        self.client = session.client("s3", endpoint_url=self.endpoint, config=once)

    def start(self):
        user = {
            "name": "test",
            "credentials": [{"accessKey": _KEY, "secretKey": _SECRET}],
            "actions": ["Admin"],
        }
        (self.folder / "users.json").write_text(json.dumps({"identities": [user]}))
        command = [program("weed"), "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3"]
        command += [
            "-s3.config=users.json",
            "-s3.port.iceberg=0",
            "-master.telemetry=false",
            "-master.peers=none",
        ]
        command += ["-master.volumeSizeLimitMB=256", "-volume.max=100", "-volume.preStopSeconds=0"]
        command += [f"-{name}={port}" for name, port in self._ports.items()]
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log)
        wait_for(self._takes_writes)
        return self

    def _takes_writes(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()[-2000:]
        with suppress(BotoCoreError, ClientError):
            with suppress(ClientError):
                self.client.create_bucket(Bucket=BUCKET)
            return self.client.put_object(Bucket=BUCKET, Key="ready", Body=bytes(100_000))
        return None

    def stop(self):
        self.process.kill()
        self.process.wait()
