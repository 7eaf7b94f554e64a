"""Delivers the outbox's queue, with retries and within each service's limits.

A message stays queued until the service has taken it. Only a crash between the service's answer and the next write
can repeat one, and then with the same Message-ID or key.
"""

import logging
import time
from collections import defaultdict, deque
from collections.abc import Callable
from datetime import datetime, timedelta

from vdiscope.config.folder import DataFolder
from vdiscope.config.settings import Config
from vdiscope.notify import smtp, webhooks
from vdiscope.notify.outbox import Event, Mail, Queued
from vdiscope.notify.webhooks import Refusal
from vdiscope.periods import DAY, MINUTE

log = logging.getLogger(__name__)

_SECOND = timedelta(seconds=1)
_LONGEST_PAUSE = 15 * MINUTE
_GIVE_UP_AFTER = 7 * DAY
# No message is begun after this, so that a backlog or a dead server does not keep new notifications waiting.
_LONGEST_PASS = 20 * _SECOND
# So many messages in so long. For mail it is the limit of Microsoft 365.
_RATES = {
    "mail": (30, MINUTE),
    "teams": (4, _SECOND),
    "slack": (1, _SECOND),
    "pagerduty": (120, MINUTE),
    "webhook": (10, _SECOND),
}


def addresses_of(config: Config, name: str) -> list[str]:
    target = config.reports.get(name) or config.channels.get(name)
    return (target and target.to) or []


def readdress(queue: list[Queued], config: Config) -> None:
    """Follows the settings: what waits for an address or a channel that is gone is dropped."""
    for queued in list(queue):
        if isinstance(mail := queued.content, Mail):
            wanted = addresses_of(config, queued.to)
            added = [each for each in wanted if each not in mail.addressed]
            mail.recipients = [each for each in mail.recipients if each in wanted] + added
            mail.addressed = mail.addressed + added
            gone = not mail.recipients
        else:
            gone = queued.to not in config.channels or config.channels[queued.to].kind == "mail"
        if gone:
            queue.remove(queued)


class Delivery:
    def __init__(self, folder: DataFolder) -> None:
        self.folder = folder
        self.sent = 0
        # Channels whose latest message was given up.
        self.refusing: set[str] = set()
        self._attempts: dict[str | None, deque[datetime]] = defaultdict(deque)

    def deliver(
        self, queue: list[Queued], config: Config, present: datetime, go_on: Callable[[], bool]
    ) -> None:
        """`go_on` is called after each attempt, to save the queue and to say whether to make another."""
        began = time.monotonic()
        held: set[str] = set()

        def clock() -> datetime:
            return present + (time.monotonic() - began) * _SECOND

        # Mail comes last, since its server is the slowest to fail.
        for queued in sorted(queue, key=lambda each: isinstance(each.content, Mail)):
            if clock() - present > _LONGEST_PASS:
                return
            if queued.to not in held and queued.retry_at <= present and self._has_room(queued, config, clock):
                if self._finished(queued, config, present):
                    queue.remove(queued)
                if not go_on():
                    return
            # A channel's events stay in order, or a recovery could overtake its trouble.
            if isinstance(queued.content, Event) and any(each is queued for each in queue):
                held.add(queued.to)

    def _has_room(self, queued: Queued, config: Config, clock: Callable[[], datetime]) -> bool:
        """Waits for a limit that is by the second. One by the minute is left to a later pass."""
        mail = isinstance(queued.content, Mail)
        most, span = _RATES["mail" if mail else config.channels[queued.to].kind]
        attempts = self._attempts[None if mail else queued.to]
        if len(attempts) >= most:
            wait = attempts[0] + span - clock()
            if span > _SECOND and timedelta(0) < wait <= 2 * span:
                return False
            time.sleep(min(max(wait / _SECOND, 0), 1))
            attempts.popleft()
        attempts.append(clock())
        return True

    def _finished(self, queued: Queued, config: Config, present: datetime) -> bool:
        if isinstance(queued.content, Mail):
            refusal = self._mail(queued.to, queued.content, config)
        elif not (
            refusal := webhooks.post(self.folder, queued.to, config.channels[queued.to], queued.content)
        ):
            log.info("Sent a notification to %s.", queued.to)
            self.sent += 1
        if not refusal:
            self.refusing.discard(queued.to)
            return True
        if refusal.final or present - queued.queued_at > _GIVE_UP_AFTER:
            log.error("Giving up on a message for %s. %s", queued.to, refusal.reason)
            self.refusing.add(queued.to)
            return True
        log.error("%s will be tried again. %s", queued.to, refusal.reason)
        pause = min(MINUTE * 2 ** min(queued.failures, 10), _LONGEST_PAUSE)
        queued.retry_at = present + max(pause, refusal.retry_after)
        queued.failures += 1
        return False

    def _mail(self, name: str, mail: Mail, config: Config) -> Refusal | None:
        assert config.smtp, "the settings allow no address without a server"
        refused = smtp.deliver(self.folder, config.smtp, mail.recipients, mail.text.encode("ascii"))
        if delivered := [each for each in mail.recipients if each not in refused]:
            log.info("Sent %s to %s.", name, ", ".join(delivered))
            self.sent += 1
            mail.unread_from = None
        mail.recipients = list(refused)
        return Refusal(smtp.failure_text(refused)) if refused else None
