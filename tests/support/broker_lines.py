"""Made-up rows of a broker, as `vdiscope poll` writes them. Times are minutes from `harness.T0`."""

import json
import zlib

from harness import at, nanos

GB = 2**30


def date(minute):
    return None if minute is None else at(minute).isoformat().replace("+00:00", "Z")


def line(measurement, minute, tags, fields, key=""):
    named = "".join(
        f",{name}={value}" for name, value in {"broker": "site", "host": "site", **tags}.items() if value
    )
    values = ",".join(f"{name}={json.dumps(value)}" for name, value in fields.items() if value is not None)
    return f"{measurement}{named} {values} {nanos(at(minute)) + zlib.crc32(key.encode()) % 10**6}"


def machine(host, pool="Sales", role="session-host"):
    return {"host": f"{host}.corp.example", "pool": pool, "role": role} if host else {}


def session(on, person, start, end=None, *, away=(), modified=None, logon_ms=None, **connection):
    """The last version of a session and of its connections. `away` is from when to when it was disconnected."""
    key, user = f"{on['host']}-{person}-{start}", f"CORP\\{person}"
    modified = modified or max(each for each in (start + 1, end, *away) if each is not None)
    gone = len(away) == 1
    state = {"ConnectionState": 3 if end else 2 if gone else 5, "ConnectionStateChangeDate": date(modified)}
    own = {
        "SessionKey": key,
        "user": user,
        "StartDate": date(start),
        "EndDate": date(end),
        "LogOnDuration": logon_ms,
    }
    lines = [line("citrix_Sessions", modified, on, own | state, key)]
    edges = [start, *away, end]
    for number, (first, last) in enumerate(zip(edges[::2], edges[1::2], strict=False)):
        fields = {
            "Id": zlib.crc32(f"{key}{number}".encode()),
            "SessionKey": key,
            "user": user,
            "IsReconnect": number > 0,
            "Protocol": "HDX",
            "CreatedDate": date(first),
            "EstablishmentDate": date(first),
            "DisconnectDate": date(last),
        }
        lines.append(line("citrix_Connections", last or first + 1, on, fields | connection, f"{key}{number}"))
    return lines


def logon(on, person, start, profile_s, total_s):
    phases = {
        "LogOnStartDate": date(start),
        "LogOnEndDate": date(start + 1),
        "ProfileLoadStartDate": date(start),
        "ProfileLoadEndDate": date(start + profile_s / 60),
        "GpoStartDate": date(start),
        "GpoEndDate": date(start + 0.1),
        # The clocks of two machines disagree.
        "HdxStartDate": date(start + 0.1),
        "HdxEndDate": date(start),
        "BrokeringDuration": 250,
    }
    return session(on, person, start, start + 30, logon_ms=total_s * 1000, **phases)


def failure(on, person, minute, code):
    """With the session and the connection that the broker makes for it."""
    key = f"failed-{person}-{minute}"
    own = {
        "Id": zlib.crc32(key.encode()),
        "SessionKey": key,
        "user": f"CORP\\{person}",
        "CreatedDate": date(minute),
    }
    dates = dict.fromkeys(["StartDate", "FailureDate"], date(minute)) | {"EndDate": date(minute + 2)}
    return [
        line("citrix_Sessions", minute + 2, on, own | dates | {"ConnectionState": 3}, key),
        line(
            "citrix_Connections",
            minute,
            on,
            own | {"ClientName": f"{person}-pc", "ClientVersion": "24.2"},
            key,
        ),
        line(
            "citrix_ConnectionFailureLogs",
            minute,
            on,
            own | dates | {"ConnectionFailureEnumValue": code},
            key,
        ),
    ]


def reading(on, minute, cpu, used_gb=8):
    fields = {"PercentCpu": cpu, "UsedMemory": used_gb * GB, "TotalMemory": 32 * GB, "SessionCount": 99}
    return line("citrix_ResourceUtilization", minute, on, fields)


def hour(on, minute, cpu, used_gb=8, up=60):
    fields = {
        "AvgPercentCpu": cpu,
        "AvgUsedMemory": used_gb * GB,
        "AvgTotalMemory": 32 * GB,
        "UptimeInMinutes": up,
    }
    return line("citrix_ResourceUtilizationSummary", minute, on, fields)


def listed(on, minute, registration=1, power=3, **fields):
    states = {"CurrentRegistrationState": registration, "CurrentPowerState": power, "CurrentSessionCount": 0}
    return line("citrix_Machines", minute, on, states | fields)


def polled(minute):
    return line("vdi_poll", minute, {}, {"done": True})
