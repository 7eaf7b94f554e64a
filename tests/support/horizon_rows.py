"""The lists of a Horizon pod for a simulated site, as they stand at one instant.

Each pool of session hosts is a farm, named `POOL-farm`, with an RDS desktop pool of the pool's own name.
"""

import polars as pl
from polars import col, lit, when

from broker_site import CLIENT_ADDRESS, CLIENT_NAME, SID, guid
from broker_slices import HOUR, POOLS, ms
from vdiscope.simulation.fleet import SIZES
from vdiscope.simulation.roster import ACCOUNT

POOL_ID = col("pool").replace_strict({pool.name: guid("pool", pool.name) for pool, _, _ in POOLS})
FARM_ID = col("pool").replace_strict({pool.name: guid("farm", pool.name) for pool, _, _ in POOLS})
IS_DESKTOP = col("role") == "desktop"
DNS_NAME = col("host") + ".corp.example"
USER = "corp.example\\" + ACCOUNT
SERVER = "cs01.corp.example"
AGENT_VERSION = lit("8.4.0")
# The event of a failed launch, by Citrix's name for its reason. Any other is BROKER_DESKTOP_LAUNCH_FAILURE.
FAILURE_EVENTS = {
    "NoMachineAvailable": "BROKER_POOL_EMPTY",
    "RegistrationTimeout": "BROKER_POOL_NO_RESPONSES",
    "Refused": "BROKER_POOL_OVERLOADED",
}


def _pools(site):
    return site.machines.select("pool", "role").unique(maintain_order=True)


def desktop_pools(site, now, version):
    settings = {"session_type": lit("DESKTOP"), "delete_in_progress": False}
    return _pools(site).select(
        id=POOL_ID,
        name="pool",
        display_name=col("pool").str.to_titlecase(),
        enabled=True,
        type=when(IS_DESKTOP).then(lit("AUTOMATED")).otherwise(lit("RDS")),
        source=when(IS_DESKTOP).then(lit("INSTANT_CLONE")).otherwise(lit("RDS")),
        **(
            {"settings": pl.struct(**settings)}
            if version == 1
            else {**settings, "farm_id": when(~IS_DESKTOP).then(FARM_ID)}
        ),
    )


def farms(site, now, version):
    link = {"settings": pl.struct(desktop_id=POOL_ID)} if version == 1 else {"desktop_pool_id": POOL_ID}
    rows = _pools(site).filter(~IS_DESKTOP)
    name = col("pool") + "-farm"
    return rows.select(id=FARM_ID, name=name, display_name=name, enabled=True, type=lit("AUTOMATED"), **link)


def machines(site, now, version):
    in_maintenance = col("outage").eq_missing("maintenance")
    states = {
        "MAINTENANCE": in_maintenance,
        "AGENT_UNREACHABLE": col("outage").eq_missing("unregistered"),
        "PROVISIONED": ~col("on"),
        "CONNECTED": col("connected") > 0,
        "DISCONNECTED": col("open") > 0,
    }
    rows = site.machines_at(now).filter(IS_DESKTOP)
    return rows.select(
        "id",
        name="host",
        dns_name=DNS_NAME,
        desktop_pool_id=POOL_ID,
        state=pl.coalesce(*(when(test).then(lit(state)) for state, test in states.items()), lit("AVAILABLE")),
        type=lit("MANAGED_MACHINE"),
        operating_system=lit("WINDOWS_10"),
        agent_version=AGENT_VERSION,
        managed_machine_data=pl.struct(
            host_name="hypervisor",
            memory_mb=col("mem_gb") * 1024,
            in_maintenance_mode=in_maintenance,
            virtual_machine_power_state=when("on").then(lit("POWERED_ON")).otherwise(lit("POWERED_OFF")),
        ),
        **({"desktop_pool_name": "pool"} if version >= 6 else {}),
    )


def rds_servers(site, now, version):
    """An RDS server has no power state, so one that is off is only unreachable. Maintenance disables it."""
    states = {"maintenance": "DISABLED", "unregistered": "AGENT_UNREACHABLE", "off": "AGENT_UNREACHABLE"}
    seats = SIZES["session-host"][2]
    rows = site.machines_at(now).filter(~IS_DESKTOP)
    return rows.select(
        "id",
        name="host",
        dns_name=DNS_NAME,
        farm_id=FARM_ID,
        state=col("outage").replace_strict(states, default="AVAILABLE"),
        enabled=col("outage").ne_missing("maintenance"),
        session_count="open",
        load_index=when(col("outage").is_null()).then(col("open") * 100 // seats),
        max_sessions_type=lit("LIMITED"),
        max_sessions_count=seats,
        operating_system=lit("WINDOWS_SERVER_2016_OR_ABOVE"),
        agent_version=AGENT_VERSION,
        **({"desktop_pool_name": "pool", "farm_name": col("pool") + "-farm"} if version >= 3 else {}),
    )


def _with_machines(site, rows):
    return rows.join(site.machines["machine", "id", "host"], on="machine", how="left", maintain_order="left")


def sessions(site, now, version):
    """Only those that are open. `disconnected_time` stays after a reconnection."""
    is_away = (col("away") <= now) & (col("back") > now)
    since_version = {
        "internal_session_id": (3, "internal-" + col("key")),
        "user_name": (4, USER),
        "desktop_pool_or_farm_name": (6, when(IS_DESKTOP).then("pool").otherwise(col("pool") + "-farm")),
        "machine_or_rds_server_name": (7, col("host")),
        "machine_or_rds_server_dns": (7, DNS_NAME),
    }
    rows = _with_machines(site, site.sessions.filter(col("start") <= now, col("logoff") > now))
    client = pl.struct(name=CLIENT_NAME, address=CLIENT_ADDRESS, type=lit("WINDOWS"), version=lit("8.12.0"))
    return rows.sort("key").select(
        id="key",
        user_id=SID,
        machine_id=when(IS_DESKTOP).then("id"),
        rds_server_id=when(~IS_DESKTOP).then("id"),
        desktop_pool_id=POOL_ID,
        farm_id=when(~IS_DESKTOP).then(FARM_ID),
        session_state=when(is_away).then(lit("DISCONNECTED")).otherwise(lit("CONNECTED")),
        session_type=lit("DESKTOP"),
        session_protocol=when(~is_away).then(lit("BLAST")),
        start_time="start",
        disconnected_time=when(col("away") <= now).then("away"),
        idle_duration=when(~is_away, col("account") % 5 == 0).then(col("account") % 7),
        client_data=when(~is_away).then(client),
        agent_version=AGENT_VERSION,
        **{name: value for name, (first, value) in since_version.items() if version >= first},
    )


def audit_events(site):
    """Every event of the site, oldest first. Only the agent's events carry the machine's own DNS name."""

    def event(rows, kind, time, severity, words, *, has_machine=True):
        kind = lit(kind) if isinstance(kind, str) else kind
        is_agent = kind.str.starts_with("AGENT")
        place = col("host") if has_machine else col("pool")
        return rows.select(
            time=time,
            type=kind,
            severity=lit(severity),
            module=when(is_agent).then(lit("Agent")).otherwise(lit("Broker")),
            message=pl.concat_str(lit("User"), USER, words, place, separator=" ", ignore_nulls=True),
            user_id=SID,
            machine_id=when(has_machine).then("id"),
            desktop_pool_name="pool",
            machine_dns_name=when(is_agent).then(DNS_NAME).otherwise(lit(SERVER)),
        )

    begun = _with_machines(site, site.sessions)
    left = begun.filter(col("away") < col("logoff"))
    returned = left.filter(col("away") < col("back"), col("back") < col("logoff"))
    failures = _with_machines(site, site.failures.drop("id"))
    failure = col("reason").replace_strict(FAILURE_EVENTS, default="BROKER_DESKTOP_LAUNCH_FAILURE")
    start, back = col("start"), col("back")
    events = [
        event(begun, "AGENT_CONNECTED", start, "INFO", lit("has logged in to a new session on")),
        event(left, "AGENT_DISCONNECTED", col("away"), "INFO", lit("has disconnected from")),
        event(returned, "AGENT_RECONNECTED", back, "INFO", lit("has reconnected to")),
        event(begun, "AGENT_ENDED", col("logoff"), "INFO", lit("has logged off")),
        event(
            failures, failure, col("time"), "ERROR", "could not launch: " + col("reason"), has_machine=False
        ),
    ]
    for rows, time in ((begun, start), (returned, back), (failures, col("time"))):
        events.append(
            event(rows, "BROKER_DESKTOP_REQUEST", time - 900, "INFO", lit("requested"), has_machine=False)
        )
    for rows, time in ((begun, start), (returned, back)):
        events.append(event(rows, "BROKER_MACHINE_ALLOCATED", time - 600, "INFO", lit("was allocated")))
    signed_in = event(begun, "BROKER_USERLOGGEDIN", start - 5000, "AUDIT_SUCCESS", lit("has signed in"))
    events.append(signed_in.drop("machine_id", "desktop_pool_name"))
    hourly = pl.DataFrame({"time": range(ms(site.start), ms(site.end), HOUR)})
    noise = {"type": "VLSI_USERLOGIN_FAILED", "severity": "AUDIT_FAIL", "module": "Vlsi"}
    noise |= {"message": "An administrator failed to sign in", "machine_dns_name": SERVER}
    events.append(hourly.with_columns(**{name: lit(value) for name, value in noise.items()}))
    rows = pl.concat(events, how="diagonal").sort("time", maintain_order=True)
    return rows.with_columns(id=pl.int_range(pl.len()) + 1)
