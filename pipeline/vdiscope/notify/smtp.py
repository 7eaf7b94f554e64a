"""Hands a message to the SMTP server."""

import smtplib
import ssl
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from email.utils import parseaddr

from vdiscope.config.folder import DataFolder
from vdiscope.config.mail import Smtp
from vdiscope.errors import VdiscopeError
from vdiscope.notify.oauth import access_token
from vdiscope.notify.secrets import read_secret
from vdiscope.supervision import beat

PASSWORD_VARIABLE = "VDISCOPE_SMTP_PASSWORD"
_TIMEOUT_SECONDS = 30


@contextmanager
def session(folder: DataFolder, smtp: Smtp) -> Iterator[smtplib.SMTP]:
    """Connected, secured and logged in."""
    secret = access_token(folder, smtp.oauth, smtp.ca_file) if smtp.oauth else _password(folder, smtp)
    with closing(_connect(smtp, context := _trust(folder, smtp))) as client:
        beat()
        if smtp.security == "starttls":
            client.starttls(context=context)
        client.ehlo_or_helo_if_needed()
        if smtp.oauth:
            _log_in_with_token(client, smtp.username or parseaddr(smtp.sender)[1], secret)
        elif smtp.username:
            client.login(smtp.username, secret)
        beat()
        yield client


def deliver(folder: DataFolder, smtp: Smtp, recipients: list[str], message: bytes) -> dict[str, str]:
    """Those who did not get it, each with the reason, in the server's own words where it gave any."""
    server = f"{smtp.host}:{smtp.port_number}"
    try:
        with session(folder, smtp) as client:
            refused = client.sendmail(parseaddr(smtp.sender)[1], recipients, message)
            # The server has taken it, so a failure from here on must not send it again.
            with suppress(OSError):
                client.quit()
    except smtplib.SMTPRecipientsRefused as error:
        # After a 421 the server hangs up, so those whom it accepted or never heard of got nothing either.
        last = list(error.recipients.values())[-1]
        refused = {each: error.recipients.get(each, last) for each in recipients}
    except smtplib.SMTPResponseException as error:
        return dict.fromkeys(recipients, f"{server} answered: {_words(error.smtp_code, error.smtp_error)}")
    except OSError as error:
        return dict.fromkeys(recipients, f"{server}: {error}")
    except VdiscopeError as error:
        return dict.fromkeys(recipients, str(error))
    return {each: f"{server} answered: {_words(*answer)}" for each, answer in refused.items()}


def failure_text(refused: dict[str, str]) -> str:
    return " ".join(
        f"Not delivered to {', '.join(each for each in refused if refused[each] == reason)}. {reason}"
        for reason in dict.fromkeys(refused.values())
    )


def _log_in_with_token(client: smtplib.SMTP, mailbox: str, token: str) -> None:
    login = f"user={mailbox}\x01auth=Bearer {token}\x01\x01"
    if not login.isascii():
        raise VdiscopeError("The SMTP username can hold only ASCII characters.")
    # A token is too long for the AUTH command's own line, so it answers the server's first challenge.
    # A second challenge holds an error, and expects an empty answer.
    answers = iter([login])
    client.auth("XOAUTH2", lambda challenge=None: next(answers, ""), initial_response_ok=False)


def _connect(smtp: Smtp, context: ssl.SSLContext) -> smtplib.SMTP:
    if smtp.security == "tls":
        return smtplib.SMTP_SSL(smtp.host, smtp.port_number, timeout=_TIMEOUT_SECONDS, context=context)
    return smtplib.SMTP(smtp.host, smtp.port_number, timeout=_TIMEOUT_SECONDS)


def _trust(folder: DataFolder, smtp: Smtp) -> ssl.SSLContext:
    """smtplib's own default checks no certificate."""
    path = smtp.ca_file and folder.root / smtp.ca_file
    try:
        return ssl.create_default_context(cafile=path)
    except OSError as error:
        raise VdiscopeError(f"Cannot read certificates from {path}: {error}") from None


def _password(folder: DataFolder, smtp: Smtp) -> str:
    if not smtp.username:
        return ""
    password = read_secret(folder, PASSWORD_VARIABLE, smtp.password_file)
    if not password:
        raise VdiscopeError(
            f"[smtp] has a username but no password. Set {PASSWORD_VARIABLE}, or password_file."
        )
    if not (smtp.username + password).isascii():
        raise VdiscopeError("The SMTP username and password can hold only ASCII characters.")
    return password


def _words(code: int, text: bytes | str) -> str:
    return f"{code} {' '.join((text.decode(errors='replace') if isinstance(text, bytes) else text).split())}"
