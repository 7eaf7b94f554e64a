"""A simulated estate with a known truth, for the demo and for tests. See docs/simulation.md."""

from vdiscope.simulation.estate import Estate
from vdiscope.simulation.incidents import Culprit, Incident
from vdiscope.simulation.kinds import KINDS
from vdiscope.simulation.plan import Fault, Plan, Pool
from vdiscope.simulation.presets import demo_estate, fortnight, rough_estate

__all__ = [
    "KINDS",
    "Culprit",
    "Estate",
    "Fault",
    "Incident",
    "Plan",
    "Pool",
    "demo_estate",
    "fortnight",
    "rough_estate",
]
