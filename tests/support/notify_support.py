"""Runs the notifier at a given time, against mocks on loopback."""

import threading

from vdiscope.config.folder import DataFolder
from vdiscope.definitions.site import load_site
from vdiscope.notify.notifier import Notifier


class Rounds:
    """Each call runs a newly started notifier once, and gives the number of messages that arrive."""

    def __init__(self, data, received):
        self.data, self.received, self.failing = data, received, 0

    def __call__(self, time):
        before, folder = len(self.received), DataFolder.at(self.data).create()
        notifier = Notifier(folder, threading.Event())
        notifier.round(load_site(folder), time)
        self.failing = notifier.figures["mail_failing"]
        return len(self.received) - before
