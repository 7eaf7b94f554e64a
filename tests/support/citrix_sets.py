"""Citrix Monitor's entity sets for a simulated site, as they stand at one instant."""

import polars as pl
from polars import col, lit, when

from broker_site import CLIENT_ADDRESS, CLIENT_NAME, guid, guids
from broker_slices import HOUR, MINUTE, POOLS, SECOND, ms
from broker_truth import SUMMARY_DELAY

DAY = 24 * HOUR
GB = 2**30
RESERVED_BYTES = 9_502_720  # Windows sees this much less than the VM has
# The value of each reason that the site has, and its category.
REASONS = {
    "SessionPreparation": (2, 2),
    "RegistrationTimeout": (3, 2),
    "ConnectionTimeout": (4, 1),
    "Licensing": (5, 4),
    "Ticketing": (6, 1),
    "Refused": (19, 2),
    "NoMachineAvailable": (100, 3),
}
REASON = col("reason").replace_strict({name: value for name, (value, _) in REASONS.items()})
GROUP_ID = col("pool").replace_strict({pool.name: guid("group", pool.name) for pool, _, _ in POOLS})
CATALOG_ID = col("pool").replace_strict({pool.name: guid("catalog", pool.name) for pool, _, _ in POOLS})
HYPERVISOR_ID = guid("hypervisor", "vcenter")
NULL = lit(None, pl.Int64)

AGE = 90 * DAY  # of the rows that never change
# Fields that the service has and the site has no value for, with their types.
UNSET = {
    "Catalogs": {
        "PersistentUserChanges": int,
        "IsMachinePhysical": bool,
        "ProvisioningSchemeId": str,
        "ZoneUid": str,
    },
    "Connections": {
        **dict.fromkeys(("ClientISP", "ClientLocationCountry", "ClientLocationCity"), str),
        **dict.fromkeys(("ClientNetworkInterfaceType", "WorkspaceType", "VMPoweredOnDate"), int),
        **dict.fromkeys(("ClientSessionValidateDate", "ServerSessionValidateDate"), int),
    },
    "DesktopGroups": {"MachineCost": float, "CurrencyType": int, "AutoscaleTagId": int},
    "Hypervisors": {"Type": str},
    "Machines": {
        **dict.fromkeys(("AssociatedUserFullNames", "AssociatedUserNames", "AssociatedUserUPNs"), str),
        **dict.fromkeys(("HostedMachineId", "Tags", "Hash"), str),
        **dict.fromkeys(("IsPendingUpdate", "IsPreparing"), bool),
        **dict.fromkeys(("FunctionalLevel", "WindowsConnectionSetting"), int),
        **{f"LastPowerAction{name}": int for name in ("Type", "Reason", "FailureReason", "CompletedDate")},
        **dict.fromkeys(("LastUpgradeState", "LastUpgradeStateChangeDate"), int),
    },
    "ResourceUtilizationSummary": {"DisconnectTimeInMinutes": int, "IdleTimeInMinutes": int},
    "SessionMetrics": {"ConnectionState": int},
}


class Sets:
    """Each method with a capital letter gives the set of that name, without what retention has removed."""

    def __init__(self, site, now):
        self.site, self.now = site, now
        built = ms(site.start) - AGE
        self.fixed = {"CreatedDate": lit(built), "ModifiedDate": lit(built)}
        self.machine_id = lit(site.machines["id"]).gather(col("machine"))
        self.group_id = lit(site.machines.select(GROUP_ID).to_series()).gather(col("machine"))
        self.total_memory = lit(site.machines["mem_gb"] * float(GB) - RESERVED_BYTES).gather(col("machine"))

    def frame(self, name):
        unset = (lit(None).cast(kind).alias(field) for field, kind in UNSET.get(name, {}).items())
        return getattr(self, name)().with_columns(unset)

    def past(self, time):
        """A time, or null while it is still to come."""
        return when(time <= self.now).then(time)

    def latest(self, *times):
        return pl.max_horizontal(self.past(time) for time in times)

    def kept(self, frame, days, delay=0):
        return frame.filter(col("time").is_between(self.now - days * DAY, self.now - delay))

    def _sessions(self):
        """Connection ids are three to a session: its first, its reconnection, and one of a failed launch."""
        rows = self.site.sessions.with_columns(
            connection=pl.int_range(pl.len()) * 3 + 1,
            ready=when("is_timed").then(col("start") + col("logon_ms")),
            left=when(col("away") < col("logoff")).then("away"),
            returned=when(col("away") < col("back"), col("back") < col("logoff")).then("back"),
        )
        return rows.filter(col("start") <= self.now, col("logoff") >= self.now - 7 * DAY)

    def _failed_launches(self):
        rows = self.kept(self.site.failures, 7).filter(~col("is_reconnect"))
        return rows.with_columns(connection=col("id") * 3)

    def Sessions(self):
        now = self.now
        changed = self.latest(col("start"), col("left"), col("returned"), col("logoff"))
        amended = when("is_amended").then(col("logoff") + 2 * DAY)
        is_away = (col("away") <= now) & (col("back") > now)
        common = {
            "SessionKey": "key",
            "UserId": "account",
            "MachineId": self.machine_id,
            "SessionType": 0,
            "IsAnonymous": False,
            "LifecycleState": 0,
            "SessionIdleTime": NULL,
            "PublishedDesktopId": 1,
        }
        real = self._sessions().select(
            **common,
            StartDate="start",
            LogOnDuration=when(col("ready") <= now).then("logon_ms"),
            EndDate=self.past(col("logoff")),
            ExitCode=when(amended <= now).then(0).otherwise(1),
            ConnectionState=when(col("logoff") <= now).then(3).when(is_away).then(2).otherwise(5),
            ConnectionStateChangeDate=changed,
            CurrentConnectionId=col("connection") + (col("returned") <= now).fill_null(False),
            CreatedDate="start",
            ModifiedDate=self.latest(changed, col("ready"), amended),
        )
        failed = self._failed_launches().select(
            **common,
            **dict.fromkeys(("StartDate", "EndDate", "FailureDate", "ConnectionStateChangeDate"), "time"),
            FailureId=REASON,
            ExitCode=REASON,
            ConnectionState=3,
            CurrentConnectionId="connection",
            CreatedDate="time",
            ModifiedDate="time",
        )
        return pl.concat([real, failed], how="diagonal_relaxed")

    def Connections(self):
        common = {
            "SessionKey": "key",
            "ClientName": CLIENT_NAME,
            "ClientAddress": CLIENT_ADDRESS,
            "ClientPublicIP": lit(None, pl.String),
            "ClientVersion": when(col("client") % 4 == 0).then(lit("22.3.1.41")).otherwise(lit("24.2.0.172")),
            "ClientPlatform": when(col("client") % 10 == 0).then(lit("Mac")).otherwise(lit("Windows")),
            "ConnectedViaHostName": lit("gateway.corp.example"),
            "ConnectedViaIPAddress": lit("10.0.0.10"),
            "LaunchedViaHostName": lit("storefront.corp.example"),
            "LaunchedViaIPAddress": lit("10.0.0.11"),
            "IsSecureIca": False,
            "Protocol": lit("HDX"),
        }
        brokered = col("start") + col("brokering_ms")
        booted = brokered + col("vm_start_ms").fill_null(0)
        connected = booted + col("hdx_ms")
        signed_in = connected + col("authentication_ms")
        ready = col("start") + col("logon_ms")
        phases = {
            "VMStart": (when(col("vm_start_ms").is_not_null()).then(brokered), col("vm_start_ms")),
            "Hdx": (booted, when("is_skewed").then(-col("hdx_ms")).otherwise("hdx_ms")),
            "ProfileLoad": (signed_in, col("profile_ms")),
            "Gpo": (signed_in + col("profile_ms"), col("group_policy_ms")),
            "LogOnScripts": (signed_in + col("profile_ms") + col("group_policy_ms"), col("scripts_ms")),
            "Interactive": (ready - col("shell_ms"), col("shell_ms")),
        }
        # The phases are filled in when the logon ends.
        is_done = col("ready") <= self.now
        dates = {}
        for phase, (start, length) in phases.items():
            dates[f"{phase}StartDate"] = when(is_done).then(start)
            dates[f"{phase}EndDate"] = when(is_done).then(start + length)
        sessions = self._sessions()
        first = sessions.select(
            Id="connection",
            **common,
            IsReconnect=False,
            LogOnStartDate="start",
            LogOnEndDate=self.past(col("ready")),
            BrokeringDate=when("has_brokering").then("start"),
            BrokeringDuration=when("has_brokering").then("brokering_ms"),
            AuthenticationDuration=when(is_done).then("authentication_ms"),
            EstablishmentDate=self.past(connected),
            DisconnectDate=self.past(col("away")),
            **dates,
            CreatedDate="start",
            ModifiedDate=self.latest(col("start"), connected, col("ready"), col("away")),
        )
        # A reconnection has logon dates too, which an average of logons must leave out.
        again = sessions.filter(col("returned") <= self.now).select(
            Id=col("connection") + 1,
            **common,
            IsReconnect=True,
            LogOnStartDate="back",
            LogOnEndDate=self.past(col("back") + col("hdx_ms")),
            BrokeringDate="back",
            BrokeringDuration="brokering_ms",
            EstablishmentDate="back",
            DisconnectDate=self.past(col("logoff")),
            CreatedDate="back",
            ModifiedDate=self.latest(col("back"), col("back") + col("hdx_ms"), col("logoff")),
        )
        failed = self._failed_launches().select(
            Id="connection", **common, IsReconnect=False, BrokeringDate="time", **_stamped(col("time"))
        )
        rows = pl.concat([first, again, failed], how="diagonal_relaxed")
        return rows.with_columns(DisconnectCode=when(col("DisconnectDate").is_not_null()).then(1))

    def ConnectionFailureLogs(self):
        return self.kept(self.site.failures, 7).select(
            Id="id",
            SessionKey="key",
            FailureDate="time",
            UserId="account",
            MachineId=self.machine_id,
            ConnectionFailureEnumValue=REASON,
            CreatedDate="time",
            ModifiedDate=self.latest(col("time"), col("time") + 2017),
        )

    def ConnectionFailureCategories(self):
        rows = [(value, value, category) for value, category in REASONS.values()]
        names = ["Id", "ConnectionFailureEnumValue", "Category"]
        return pl.DataFrame(rows, names, orient="row").with_columns(**self.fixed)

    def Machines(self):
        is_lost = col("outage").eq_missing("unregistered")
        is_registered = col("on") & ~is_lost
        changed = when(is_lost).then("outage_from").otherwise("power_at")
        number = col("machine")
        vdas = self.site.machines_at(self.now).select(
            Id="id",
            Sid=pl.format("S-1-5-21-1004336348-1177238915-682003330-{}", number + 900_000),
            Name="CORP\\" + col("host").str.to_uppercase(),
            DnsName=col("host") + ".corp.example",
            IPAddress=when(is_registered).then(pl.format("10.1.{}.{}", number // 250, number % 250 + 1)),
            HostedMachineName="host",
            HostingServerName="hypervisor",
            HypervisorId=lit(HYPERVISOR_ID),
            CatalogId=CATALOG_ID,
            DesktopGroupId=GROUP_ID,
            CurrentRegistrationState=when(is_registered).then(1).otherwise(2),
            RegistrationStateChangeDate=changed,
            LastDeregisteredCode=when(is_lost).then(205).when(~col("on")).then(0),
            LastDeregisteredDate=when(~is_registered).then(changed),
            CurrentPowerState=when("on").then(3).otherwise(2),
            PowerStateChangeDate="power_at",
            PoweredOnDate=when("on").then("power_at"),
            FaultState=when(is_lost).then(4).otherwise(1),
            FailureDate=when(is_lost).then("outage_from"),
            IsInMaintenanceMode=col("outage").eq_missing("maintenance"),
            IsAssigned=False,
            CurrentSessionCount="open",
            CurrentLoadIndexId=lit(None, pl.Int64),
            ControllerDnsName=when(is_registered).then(lit("ddc01.corp.example")),
            AgentVersion=lit("2402.0.100.629"),
            OSType=when(role="desktop").then(lit("Windows 11")).otherwise(lit("Windows 2022")),
            MachineRole=0,
            LifecycleState=0,
            CreatedDate=self.fixed["CreatedDate"],
            ModifiedDate=pl.max_horizontal("power_at", "outage_from", "used_at"),
        )
        # A controller, a machine in no delivery group, a row with no name, and a deleted machine.
        others = pl.DataFrame(
            {
                "Id": guids("other", range(4)),
                "Name": ["CORP\\DDC01", "CORP\\SPARE01", None, "CORP\\RETIRED01"],
                "DnsName": ["ddc01.corp.example", "spare01.corp.example", None, "retired01.corp.example"],
                "CatalogId": [None, guid("catalog", "office"), None, guid("catalog", "office")],
                "DesktopGroupId": [None, None, None, guid("group", "office")],
                "CurrentRegistrationState": [0, 2, 0, 2],
                "CurrentPowerState": [0, 3, 0, 0],
                "MachineRole": [1, 0, 0, 0],
                "LifecycleState": [0, 0, 3, 1],
            }
        ).with_columns(**self.fixed, FaultState=0, IsInMaintenanceMode=False, CurrentSessionCount=0)
        return pl.concat([vdas, others], how="diagonal_relaxed")

    def MachineFailureLogs(self):
        return self.site.machines.filter(col("outage_from") <= self.now, outage="unregistered").select(
            Id=col("machine") + 1,
            MachineId="id",
            FailureStartDate="outage_from",
            FailureEndDate=NULL,
            FaultState=4,
            LastDeregisteredCode=205,
            **_stamped(col("outage_from")),
        )

    def _pools(self, **columns):
        pools = self.site.machines.select("pool", "role").unique(maintain_order=True)
        support = when(role="desktop").then(1).otherwise(2)
        return pools.select(**columns, SessionSupport=support, LifecycleState=0, **self.fixed)

    def DesktopGroups(self):
        return self._pools(
            Id=GROUP_ID,
            Name="pool",
            IsRemotePC=False,
            DesktopKind=1,
            DeliveryType=0,
            IsInMaintenanceMode=False,
        )

    def Catalogs(self):
        name = col("pool") + " catalog"
        return self._pools(
            Id=CATALOG_ID, Name=name, ProvisioningType=1, AllocationType=2, ZoneName=lit("Primary")
        )

    def Hypervisors(self):
        return pl.select(Id=lit(HYPERVISOR_ID), Name=lit("vcenter"), LifecycleState=0, **self.fixed)

    def Users(self):
        return self.site.users.select(
            Id="account",
            Sid="sid",
            Upn=col("name") + "@corp.example",
            UserName="name",
            FullName=pl.format("User {}", "account"),
            Domain=lit("CORP"),
            **_stamped(col("since")),
        )

    def ResourceUtilization(self):
        return self.kept(self.site.samples, 1, 4 * SECOND).select(
            MachineId=self.machine_id,
            CollectedDate="time",
            PercentCpu="cpu_pct",
            UsedMemory=(col("mem_used_gb") * GB).round(),
            TotalMemory=self.total_memory,
            SessionCount="open",
            DesktopGroupId=self.group_id,
            AvgIcaRttInMs=NULL,
            **_stamped(col("time") + 4 * SECOND),
        )

    def ResourceUtilizationSummary(self):
        """No source defines TotalSessionCount. Here it counts the sessions open at any time of the hour."""
        hours = pl.int_ranges(col("start") // HOUR, (col("logoff") - 1) // HOUR + 1) * HOUR
        is_new = col("is_timed") & (col("start") >= col("time"))
        sessions = (
            self.site.sessions.select("machine", "start", "is_timed", "logon_ms", time=hours)
            .explode("time")
            .group_by("machine", "time")
            .agg(sessions=pl.len(), logon_ms=when(is_new).then("logon_ms").mean())
        )
        rows = self.kept(self.site.hours, 7, HOUR + SUMMARY_DELAY)
        return rows.join(sessions, on=["machine", "time"], how="left", maintain_order="left").select(
            MachineId=self.machine_id,
            Granularity=60,
            SummaryDate="time",
            DesktopGroupId=self.group_id,
            AvgPercentCpu=col("cpu_sum") / col("minutes"),
            PeakPercentCpu="peak_cpu",
            AvgUsedMemory=col("mem_sum") / col("minutes") * GB,
            PeakUsedMemory=col("peak_mem") * GB,
            AvgTotalMemory=self.total_memory,
            TotalSessionCount=col("sessions").fill_null(0),
            AvgIcaRttInMs=NULL,
            AvgLogOnDurationInMs=col("logon_ms").cast(pl.Int64),
            UptimeInMinutes="minutes",
            UpTimeWithoutSessionInMinutes="empty_minutes",
            **_stamped(col("time") + HOUR + SUMMARY_DELAY),
        )

    def MachineMetric(self):
        return self.kept(self.site.hours.with_columns(col("time") + HOUR), 3).select(
            MachineId=self.machine_id,
            CollectedDate="time",
            Iops=(col("iops_sum") / col("minutes")).round().cast(pl.Int64),
            Latency=col("disk_ms_sum") / col("minutes"),
        )

    def _numbered_samples(self, days):
        return self.kept(self.site.samples.with_columns(sample=pl.int_range(pl.len()) + 1), days, 4 * SECOND)

    def SessionMetrics(self):
        """Each connected session is sampled with its machine. The round trip adds the host's input delay."""
        samples = self._numbered_samples(1).select("machine", "time", "sample", "input_delay_ms")
        step = 5 * MINUTE
        first = col("start").clip(lower_bound=self.now - DAY) // step
        slots = pl.int_ranges(first, col("logoff").clip(upper_bound=self.now) // step + 1)
        rows = (
            self._sessions()
            .lazy()
            .filter(col("logoff") > self.now - DAY)
            .select("machine", "key", "account", "start", "away", "back", "logoff", slot=slots)
            .explode("slot")
            .join(samples.lazy().with_columns(slot=col("time") // step), on=["machine", "slot"])
            .filter(
                col("time").is_between("start", "away", "none")
                | col("time").is_between("back", "logoff", "left")
            )
        )
        latency = 8 + col("account") * 13 % 25  # as the agent measures it
        return rows.select(
            Id=col("sample") * 10_000 + col("account") % 10_000,
            SessionId="key",
            CollectedDate="time",
            IcaRttMS=latency + col("input_delay_ms").cast(pl.Int64),
            IcaLatency=latency,
            ClientL7Latency=NULL,
            ServerL7Latency=NULL,
            **_stamped(col("time") + 4 * SECOND),
        ).collect()

    def LoadIndexes(self):
        """Only the session hosts' last hour. SessionCount is a share of the load, not a count."""
        hosts = self.site.machines.filter(role="session-host")["machine"]
        load = col("open") * 10_000 // 250
        rows = self._numbered_samples(1 / 24).filter(col("machine").is_in(hosts.implode()))
        return rows.select(
            Id="sample",
            MachineId=self.machine_id,
            EffectiveLoadIndex=load,
            **dict.fromkeys(("Cpu", "Memory", "Disk", "Network"), NULL),
            SessionCount=load,
            **_stamped(col("time")),
        )

    def ProcessUtilization(self):
        return _empty("MachineId", CollectedDate=int, ProcessKey=int, PercentCpu=float, PercentMemory=float)

    def Processes(self):
        texts = ("MachineId", "SessionId", "ProcessName", "ApplicationName")
        return _empty(*texts, ProcessKey=int, ProcessId=int, ProcessCreationDate=int)

    def ApplicationInstances(self):
        numbers = dict.fromkeys(("Id", "StartDate", "EndDate", "CreatedDate", "ModifiedDate"), int)
        return _empty("ApplicationId", "SessionKey", **numbers)

    def LogOnMetrics(self):
        return _empty("SessionKey", Id=int, UserInitStartDate=int, UserInitEndDate=int)


def _stamped(time):
    return {"CreatedDate": time, "ModifiedDate": time}


def _empty(*texts, **others):
    return pl.DataFrame(schema=dict.fromkeys(texts, str) | others)
