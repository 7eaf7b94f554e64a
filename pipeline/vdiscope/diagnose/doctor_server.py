"""`doctor`'s checks of the server itself: its settings, its jobs, its mail and its disk."""

import shutil
import ssl
from collections.abc import Iterator
from datetime import timedelta

import duckdb
from cryptography import x509

from vdiscope.config.folder import DataFolder
from vdiscope.config.mail import Smtp
from vdiscope.config.settings import Config
from vdiscope.diagnose.checks import Check
from vdiscope.display import counted, number_text
from vdiscope.errors import VdiscopeError
from vdiscope.notify import smtp
from vdiscope.periods import DAY, MINUTE, now
from vdiscope.reports.clock import duration_text
from vdiscope.reports.scope import STALE_AFTER
from vdiscope.server.network import tls_files
from vdiscope.server.status import read_status

_GB = 2**30
_DISK_HISTORIES = (DAY, 7 * DAY)
# Replaced files are kept for an hour, so a shorter time shows more growth than there is.
_LEAST_DISK_HISTORY = timedelta(hours=6)
_DAYS_FOR_WARNING, _DAYS_FOR_ERROR = 30, 7


def check_server(connection: duckdb.DuckDBPyConnection, folder: DataFolder, config: Config) -> list[Check]:
    return [
        _configuration(folder, config),
        *_certificate(folder, config),
        *_jobs(connection, folder),
        _mail(folder, config.smtp),
        _disk(connection, folder),
    ]


def _configuration(folder: DataFolder, config: Config) -> Check:
    try:
        for address in (config.server.listen, config.query.listen):
            tls_files(folder, config, address)
    except VdiscopeError as error:
        return Check("configuration", "error", str(error), "Mend that: `vdiscope serve` will not start.")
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
    finding = f"The certificate is valid until {end:%Y-%m-%d}."
    yield _running_out("tls", (end - now()) / DAY, finding, "Renew it, and restart the server.")


def _jobs(connection: duckdb.DuckDBPyConnection, folder: DataFolder) -> Iterator[Check]:
    [(minutes,)] = connection.execute("SELECT minutes_behind('job_lag_seconds', $1)", [now()]).fetchall()
    if minutes and minutes * MINUTE > STALE_AFTER and not folder.demo_marker.exists():
        finding = f"The figures and findings are {duration_text(minutes * MINUTE)} behind."
        yield Check("jobs", "error", finding, "Start `vdiscope serve`. If it is running, read its log.")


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
    if failing := read_status(folder).get("mail_failing"):
        finding = f"{server} answers, but {counted(failing, 'report')} could not be made or delivered."
        return Check("smtp", "error", finding, "Read the server's log.")
    return Check("smtp", "ok", f"{server} answers{', and takes the account' if settings.username else ''}.")


def _disk(connection: duckdb.DuckDBPyConnection, folder: DataFolder) -> Check:
    free = shutil.disk_usage(next(path for path in (folder.root, *folder.root.parents) if path.exists())).free
    # Others may fill or free the disk, and agents may just have been rolled out, so the fastest trend counts.
    growth = connection.execute(
        """
        SELECT max(bytes_a_second) FROM (
            SELECT regr_slope(if(metric = 'store_bytes', value, -value), epoch(time)) AS bytes_a_second
            FROM health, unnest($starts) AS starts(start) WHERE list_contains($metrics, metric) AND time >= start
                AND (NOT $shared OR source = $folder)
            GROUP BY metric, start HAVING max(time) - min(time) >= $least
        )
        """,
        {
            "metrics": ["disk_free_bytes", *([] if folder.store_url else ["store_bytes"])],
            "shared": bool(folder.store_url),
            "folder": folder.name,
            "starts": [now() - each for each in _DISK_HISTORIES],
            "least": _LEAST_DISK_HISTORY,
        },
    ).fetchall()[0][0]
    finding = f"{number_text(free / _GB)} GB are free"
    fix = "Enlarge the disk, or set raw_days under [retention] in vdiscope.toml."
    if free < _GB:
        return Check("disk", "error", f"Only {finding}.", fix)
    if growth is None:
        return Check("disk", "ok", f"{finding}. How long they last is known after 6 hours of `serve`.")
    if growth <= 0:
        return Check("disk", "ok", f"{finding}, and the disk is not filling.")
    daily = growth * DAY.total_seconds()
    days = free / daily
    finding += f". At {number_text(daily / _GB)} GB a day, the disk is full in {counted(days, 'day')}."
    return _running_out("disk", days, finding, fix)


def _running_out(check: str, days: float, finding: str, fix: str) -> Check:
    if days >= _DAYS_FOR_WARNING:
        return Check(check, "ok", finding)
    return Check(check, "error" if days < _DAYS_FOR_ERROR else "warning", finding, fix)
