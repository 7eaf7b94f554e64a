"""Gets the token with which Microsoft 365 takes mail."""

from functools import lru_cache
from pathlib import Path

import msal

from vdiscope.config.folder import DataFolder
from vdiscope.config.mail import OAuth
from vdiscope.errors import VdiscopeError
from vdiscope.notify.secrets import connection_failure, read_secret, without

SECRET_VARIABLE = "VDISCOPE_SMTP_CLIENT_SECRET"
_TIMEOUT_SECONDS = 10


def access_token(folder: DataFolder, oauth: OAuth, ca_file: Path | None) -> str:
    if not (secret := read_secret(folder, SECRET_VARIABLE, oauth.secret_file).strip()):
        raise VdiscopeError(f"[smtp.oauth] has no client secret. Set {SECRET_VARIABLE}, or secret_file.")
    try:
        application = _application(oauth, secret, ca_file and folder.root / ca_file)
        answer = application.acquire_token_for_client([oauth.scope])
    except OSError as error:
        raise VdiscopeError(f"No token from {oauth.authority}: {connection_failure(error)}.") from None
    except (ValueError, KeyError, RuntimeError) as error:
        raise VdiscopeError(f"No token from {oauth.authority}: {without([secret], str(error))}") from None
    if "access_token" not in answer:
        cause = without([secret], str(answer.get("error_description") or answer.get("error")))
        raise VdiscopeError(f"No token from {oauth.authority}: {cause}")
    return str(answer["access_token"])


@lru_cache(maxsize=1)
def _application(oauth: OAuth, secret: str, ca_file: Path | None) -> msal.ConfidentialClientApplication:
    """It keeps a token until that is about to expire, and asks no host but the authority."""
    return msal.ConfidentialClientApplication(
        oauth.client_id,
        client_credential=secret,
        authority=f"{oauth.authority.rstrip('/')}/{oauth.tenant}",
        instance_discovery=False,
        azure_region=False,
        verify=str(ca_file) if ca_file else True,
        timeout=_TIMEOUT_SECONDS,
    )
