-- One row is one rule, held on one machine, instance, session, process or pool.
SELECT
    rule,  -- A `rule` of the `rules` view.
    title,  -- What it means.
    kind,  -- `saturation` (a limit is reached), `deviation` (unlike its baseline) or `silence` (no data).
    resource,  -- What is short, such as cpu or storage.
    severity,  -- `warning` or `critical`: the worst that it reached.
    host,  -- The machine. NULL for a finding about a whole pool.
    instance,  -- The disk, application, feed or layer, for a rule that looks at each.
    user_name,  -- The person, for a finding about one session or its process.
    process,  -- The program, for a finding about one.
    role,  -- The machine's role.
    pool,  -- The machine's pool.
    parent_host,  -- The hypervisor that the machine ran on when it began.
    time AS started_at,  -- The first reading past the raise level.
    found_at,  -- When the readings had added up to the rule's duration.
    critical_found_at,  -- When it first counted as critical.
    critical_since,  -- When it last turned critical, after half an hour or more of not being so.
    critical_until,  -- The end of its latest critical reading.
    ended_at,  -- The end of its last bad reading, once it is over. NULL while it lasts into the newest data.
    last_seen_at,  -- The end of its latest reading.
    stale_at,  -- From this time on it is not going on, unless more data comes. See the macro `going_on`.
    typical,  -- Its median reading.
    expected,  -- For a deviation, what the baseline gives in place of `typical`.
    peak,  -- Its worst reading, in the unit of the rule's metric.
    threshold,  -- The level of its severity.
    users_affected,  -- The different people on the machine while it lasted, or for a timing those who waited. Without a session list, the most users at once.
    felt,  -- Whether users feel it directly: input delay, round trips, logons and launches.
    short_capture,  -- Whether it rests on a capture that is too short for the rule's duration.
    detail,  -- More about it in words, such as how fast a leak grows.
    incident_id,  -- The incident that it belongs to.
FROM stored.findings
