"""`doctor`'s checks of the server itself: its settings, its jobs, its mail and its disk."""

import math
import ssl
from collections.abc import Iterator

import duckdb
from cryptography import x509

from vdiscope.config import last_good
from vdiscope.config.folder import DataFolder
from vdiscope.config.mail import Smtp
from vdiscope.config.settings import Config
from vdiscope.diagnose.checks import Check
from vdiscope.display import counted, number_text
from vdiscope.errors import VdiscopeError
from vdiscope.notify import smtp
from vdiscope.notify.webhooks import secret_of
from vdiscope.periods import DAY, MINUTE, now
from vdiscope.reports.clock import duration_text
from vdiscope.reports.scope import STALE_AFTER
from vdiscope.server.child_process import MODULES
from vdiscope.server.disk_forecast import DAYS_FOR_ERROR, DAYS_FOR_WARNING, FIX, GB, forecast
from vdiscope.server.network import tls_files
from vdiscope.server.ready import is_served, why_not_ready
from vdiscope.server.status import read_status
from vdiscope.store.table import Table

_START_IT = "Start `vdiscope serve`. If it is running, read its log."


def check_server(connection: duckdb.DuckDBPyConnection, health: Table, config: Config) -> list[Check]:
    folder = health.folder
    return [
        _configuration(folder, config),
        *_certificate(folder, config),
        *check_ready(folder, config),
        *_jobs(connection, folder),
        _mail(folder, config.smtp),
        *_channels(folder, config),
        _disk(health, config),
    ]


def check_ready(folder: DataFolder, config: Config) -> Iterator[Check]:
    if not is_served(folder):
        return
    if reason := why_not_ready(folder, config):
        yield Check("server", "error", f"It is not ready: {reason}.", _START_IT)
    else:
        yield Check("server", "ok", "It is running and ready.")
    status = read_status(folder)
    for part in MODULES:
        if restarts := status.get(f"{part}_restarts_total"):
            finding = (
                f"The {part} process has died or hung {counted(restarts, 'time')} since the server started."
            )
            yield Check("restarts", "warning", finding, "The server's log says why.")


def mend_advice(folder: DataFolder) -> str:
    if last_good.is_kept(folder):
        return "Mend that. Until then the server runs on the last good files."
    return "Mend that: `vdiscope serve` will not start."


def _configuration(folder: DataFolder, config: Config) -> Check:
    try:
        for address in (config.server.listen, config.query.listen):
            tls_files(folder, config, address)
    except VdiscopeError as error:
        return Check("configuration", "error", str(error), mend_advice(folder))
    if config.server.allow_plaintext and not config.tls:
        finding = "allow_plaintext lets tokens and user names cross the network unencrypted."
        return Check("configuration", "warning", finding, "Set certificate and key under [tls].")
    return Check("configuration", "ok", "The settings, catalog, rules and baselines are sound.")


def _certificate(folder: DataFolder, config: Config) -> Iterator[Check]:
    if config.tls is None:
        return
    path, key = folder.root / config.tls.certificate, folder.root / config.tls.key
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(path, key, password="")
        end = min(each.not_valid_after_utc for each in x509.load_pem_x509_certificates(path.read_bytes()))
    except (OSError, ValueError) as error:
        fix = "Give a PEM certificate and its own key, without a passphrase: `vdiscope serve` will not start."
        yield Check("tls", "error", f"{path} and {key} cannot be used: {error}", fix)
        return
    finding = f"The certificate is valid until {end.astimezone(config.zone):%Y-%m-%d}."
    yield _running_out("tls", (end - now()) / DAY, finding, "Renew it, and restart the server.")


def _jobs(connection: duckdb.DuckDBPyConnection, folder: DataFolder) -> Iterator[Check]:
    [(minutes,)] = connection.execute("SELECT minutes_behind('job_lag_seconds', $1)", [now()]).fetchall()
    if minutes and minutes * MINUTE > STALE_AFTER and not folder.demo_marker.exists():
        finding = f"The figures and findings are {duration_text(minutes * MINUTE)} behind."
        yield Check("jobs", "error", finding, _START_IT)


def _mail(folder: DataFolder, settings: Smtp | None) -> Check:
    """Connects and logs in, but sends nothing."""
    if settings is None:
        return Check("smtp", "ok", "There is no [smtp] table, so nothing is mailed.")
    server = f"{settings.host}:{settings.port_number}"
    try:
        with smtp.session(folder, settings) as client:
            client.quit()
    except (OSError, VdiscopeError) as error:
        fix = "Check host, port, security, ca_file and the account under [smtp] in vdiscope.toml."
        return Check("smtp", "error", f"{server} cannot be used: {error}", fix)
    return Check("smtp", "ok", f"{server} answers{', and takes the account' if settings.username else ''}.")


def _channels(folder: DataFolder, config: Config) -> Iterator[Check]:
    """Sends nothing."""
    for name, channel in config.channels.items():
        try:
            if channel.kind != "mail":
                secret_of(folder, name, channel)
        except VdiscopeError as error:
            yield Check(
                "notifications", "error", str(error), "Mend that. A variable must be set for `doctor` too."
            )
    status = read_status(folder)
    if failing := status.get("mail_failing"):
        finding = f"Messages could not be made or delivered for {failing:.0f} of the reports and channels."
        yield Check("notifications", "error", finding, "Read the server's log.")
    if (config.reports or config.channels) and is_served(folder) and "mail_up" not in status:
        finding = "The server runs without its mail process, so it sends nothing."
        yield Check(
            "notifications", "warning", finding, "Add `--only mail`, unless another server sends them."
        )


def _disk(health: Table, config: Config) -> Check:
    outlook = forecast(health, config.retention)
    if outlook.free_bytes < GB:
        return Check("disk", "error", f"Only {number_text(outlook.free_bytes / GB)} GB are free.", FIX)
    return _running_out("disk", math.inf if outlook.days is None else outlook.days, str(outlook), FIX)


def _running_out(check: str, days: float, finding: str, fix: str) -> Check:
    if days >= DAYS_FOR_WARNING:
        return Check(check, "ok", finding)
    return Check(check, "error" if days < DAYS_FOR_ERROR else "warning", finding, fix)
