-- One row is a cause with its symptoms.
SELECT
    i.incident_id,  -- Its name. It changes if it joins an older incident, or if late data changes which finding was found first.
    i.time AS started_at,  -- When its first finding began.
    i.ended_at,  -- When its last finding ended. NULL while one lasts.
    i.last_seen_at,  -- The end of its latest reading.
    i.stale_at,  -- From this time on it is not going on, unless more data comes. See the macro `going_on`.
    i.severity,  -- The worst of its findings.
    i.latest_severity,  -- `critical` if it had a critical reading in its last half hour, and otherwise `warning`.
    i.critical_since,  -- When it last turned critical, after half an hour or more without a critical reading.
    i.critical_until,  -- The end of its latest critical reading.
    i.summary,  -- The cause and the place, in one line.
    i.culprit,  -- The VM, account, process or logon phase behind it, in words. NULL if none stands out.
    i.cause_known,  -- False if users feel it and nothing that is measured accounts for it.
    CASE WHEN i.kind = 'deviation' THEN (
        SELECT arg_max(c.text, (c.time, c.text)) FROM stored.changes c
        WHERE c.time BETWEEN i.time - INTERVAL 3 DAY AND i.time + INTERVAL 1 HOUR
          AND (c.host = i.host OR c.host IS NULL AND (c.pool IS NULL OR c.pool = i.pool))
    ) END AS change,  -- For a deviation, the last change marked there in the three days before it began.
    i.users_affected,  -- The different people over all of it, as in `affected_people`, and the users that no session list names.
    i.host,  -- The machine at fault, if it is one machine.
    i.pool,  -- Its pool, or the pool at fault.
    i.role,  -- The role of the machine at fault.
    i.rule,  -- The rule of the finding that is the likely cause.
    i.title,  -- That finding's title.
    i.kind,  -- That finding's kind.
    i.resource,  -- That finding's resource.
    i.hosts,  -- How many machines have findings in it.
    i.findings,  -- How many findings it has.
    coalesce(i.advice, r.advice) AS advice,  -- What to do next, on a machine of this role.
FROM stored.incidents i
LEFT JOIN stored.rules r USING (rule)
