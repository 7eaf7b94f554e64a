"""Real Telegraf runs the exported naming script. Lines in a file stand in for WMI and the counters."""

import time

import pytest

from harness import wait_for
from telegraf_harness import Telegraf, build, exported


@pytest.fixture(scope="module")
def processor():
    build()
    config = exported("web", "https://vdiscope.example.com:8086")
    return config[config.index("[[processors.starlark]]") :]


class Agent(Telegraf):
    """Started on a machine that was called PARENT."""

    def __init__(self, folder, processor):
        self._input = folder / "input.lp"
        self._input.touch()
        super().__init__(
            folder,
            "[agent]\nhostname = 'PARENT'\nflush_interval = '100ms'\n[[inputs.tail]]\n"
            f"files = ['{self._input}']\ninitial_read_offset = 'beginning'\npath_tag = ''\n{processor}",
        )

    def collect(self, *lines):
        with self._input.open("a") as file:
            file.writelines(f"{line}\n" for line in lines)

    def tags(self, count):
        wait_for(lambda: len(self.collected()) >= count)
        return {line["name"]: line["tags"] for line in self.collected()}


def reading(host, suffix):
    return f'vdi_identity host="{host}",ReturnValue=0i', f'vdi_identity dns_domain="{suffix}",ReturnValue=0i'


def test_a_clone_reports_under_its_own_name_and_suffix(tmp_path, processor):
    agent = Agent(tmp_path, processor)
    with agent.running({}):
        agent.collect("in_the_image,source=PARENT x=1", *reading("PARENT", ""))
        agent.tags(1)
        # Until the next collection, whose counters come before its reading of the name.
        time.sleep(5.5)
        agent.collect("counter,source=PARENT x=1", "event x=1", "remote,source=FS01 x=1")
        agent.collect(*reading("VDI-017", "corp.example"))
        assert agent.tags(4) == {
            "in_the_image": {"host": "PARENT"},
            "counter": {"host": "VDI-017", "dns_domain": "corp.example"},
            "event": {"host": "VDI-017", "dns_domain": "corp.example"},
            "remote": {"host": "PARENT", "source": "FS01"},
        }
    assert " E! " not in agent.log()


def test_lines_still_go_out_when_wmi_never_answers(tmp_path, processor):
    agent = Agent(tmp_path, processor.replace("60 * SECOND", "1 * SECOND"))
    with agent.running({}):
        agent.collect("first x=1")
        wait_for(lambda: agent.collect("later x=1") or agent.collected())
        assert agent.tags(2) == {"first": {"host": "PARENT"}, "later": {"host": "PARENT"}}
