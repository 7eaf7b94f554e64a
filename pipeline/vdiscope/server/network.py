"""What a listening port may expose."""

from pathlib import Path

from vdiscope.config.addresses import is_loopback
from vdiscope.config.folder import DataFolder
from vdiscope.config.settings import Config
from vdiscope.errors import VdiscopeError


def tls_files(folder: DataFolder, config: Config, address: str) -> tuple[Path, Path] | None:
    """The certificate and key for a port. Without them only loopback is allowed, unless the site says otherwise."""
    if config.tls:
        files = folder.root / config.tls.certificate, folder.root / config.tls.key
        for path in files:
            if not path.is_file():
                raise VdiscopeError(f"{folder.config_file}: [tls] names {path}, and there is no such file.")
        return files
    if not (config.server.allow_plaintext or _is_loopback(address)):
        raise VdiscopeError(
            f"On {address}, tokens and data would cross the network unencrypted. In {folder.config_file}, set "
            "certificate and key under [tls], or allow_plaintext = true under [server]."
        )
    return None


def _is_loopback(address: str) -> bool:
    host, _, port = address.rpartition(":")
    if not (host and port.isdigit()):
        raise VdiscopeError(f'"{address}" is not an address. Write it as HOST:PORT, such as 127.0.0.1:8086.')
    return is_loopback(host)
