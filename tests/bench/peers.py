"""VictoriaMetrics and InfluxDB 1.x, with their default settings but for paths, loopback ports and logging."""

import os
import socket
import subprocess
import time
from contextlib import suppress

import urllib3
from load import START, check_sum
from measuring import bytes_in

from harness import wait_for


def _free_address():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"


class Peer:
    def __init__(self, options, folder):
        self.folder, address = folder, _free_address()
        self.url = f"http://{address}"
        self._http = urllib3.PoolManager(retries=False, timeout=600)
        with (folder / "log").open("ab") as log:
            self.process = subprocess.Popen(self._command(options, address), stdout=log, stderr=log)
        wait_for(self._is_up)

    def _is_up(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        with suppress(urllib3.exceptions.HTTPError):
            return self._http.request("GET", f"{self.url}/ping").status == 204

    def call(self, path, **fields):
        reply = self._http.request("POST", self.url + path, fields=fields, encode_multipart=False)
        assert reply.status == 200, reply.data
        return reply

    def stop(self):
        self.process.terminate()
        assert self.process.wait() == 0, (self.folder / "log").read_text()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        if self.process.poll() is None:
            self.stop()


class VictoriaMetrics(Peer):
    name = "VictoriaMetrics"

    def _command(self, options, address):
        return [
            options.victoria_metrics,
            f"-httpListenAddr={address}",
            f"-storageDataPath={self.folder}",
            "-retentionPeriod=100y",
            "-search.disableCache",
        ]

    def _metric(self, name):
        # It keeps this page for a second.
        time.sleep(1.1)
        lines = self.call("/metrics").data.decode().splitlines()
        return sum(float(line.rpartition(" ")[2]) for line in lines if line.startswith(name))

    def settle(self, bodies):
        """It answers before it has read a body, and a forced merge runs in the background."""
        wait_for(lambda: self._metric("vm_rows_added_to_storage_total") == bodies.values)
        self.call("/internal/force_flush")
        # A merge that is running keeps its parts out of a forced one.
        wait_for(lambda: self._metric('vm_active_merges{type="storage') == 0)
        merges = self._logged_merges()
        self.call("/internal/force_merge")
        wait_for(lambda: self._logged_merges() > merges, seconds=600)

    def _logged_merges(self):
        return (self.folder / "log").read_text().count("has been successfully finished")

    def stored_bytes(self):
        """Without its index of series, whose share shrinks as history grows."""
        return self._metric('vm_data_size_bytes{type="storage')

    def check_live(self, totals):
        wait_for(lambda: self._metric("vm_rows_added_to_storage_total") == totals["values"])

    def check(self, totals):
        def total(function):
            query = f"sum({function}(win_cpu_Percent_Processor_Time[60d]))"
            answer = self.call("/api/v1/query", query=query, time=int(START.timestamp()) + 59 * 86400).json()
            return float(answer["data"]["result"][0]["value"][1])

        assert self._metric('vm_rows{type="storage') == totals["values"]
        check_sum(self.name, totals, total("count_over_time"), total("sum_over_time"))


class InfluxDB(Peer):
    name = "InfluxDB"

    def __init__(self, options, folder):
        super().__init__(options, folder)
        self.call("/query", q="CREATE DATABASE bench")

    def _command(self, options, address):
        config = self.folder / "influxdb.conf"
        # Debian's build spells the reporting switch one way, and InfluxData's the other.
        config.write_text(f"""
            reporting-enabled = false
            reporting-disabled = true
            bind-address = "{_free_address()}"
            [meta]
            dir = '{self.folder / "meta"}'
            [data]
            dir = '{self.folder / "data"}'
            wal-dir = '{self.folder / "wal"}'
            cache-snapshot-write-cold-duration = "2s"
            [monitor]
            store-enabled = false
            [http]
            bind-address = "{address}"
            log-enabled = false
            [ifql]
            enabled = false
            bind-address = "{_free_address()}"
        """)
        return [options.influxd, "run", "-config", os.fspath(config)]

    def settle(self, bodies):
        """Waits until its log has become files. It has no command for a full compaction."""

        def log_is_empty():
            with suppress(FileNotFoundError):
                return bytes_in(self.folder / "wal") == 0

        wait_for(log_is_empty, seconds=600)

    def check(self, totals):
        query = "SELECT count(Percent_Processor_Time), sum(Percent_Processor_Time) FROM win_cpu"
        _, count, total = self.call("/query", db="bench", q=query).json()["results"][0]["series"][0][
            "values"
        ][0]
        check_sum(self.name, totals, count, total)
