-- One row is a message that the policy calls for, in history too. Routes decide who gets it.
SELECT
    time,  -- When it fell due.
    incident_id,  -- The incident that it is chiefly about.
    reason,  -- `new`, `worse`, `wider`, `reminder` or `resolved`.
    severity,  -- `critical`, or `warning` if a route asks for warnings.
    summary || coalesce(', and ' || nullif(count(*) OVER message - 1, 0) || ' more', '') AS summary,  -- The worst trouble in it and its place, in one line.
    rule,  -- The rule of that trouble.
    host,  -- Its machine. NULL for trouble of a whole pool.
    pool,  -- Its pool.
    (sum(machines) OVER message)::BIGINT AS machines,  -- The machines of each trouble in it, added up.
    list_sort(list_distinct(list(incident_id) OVER message)) AS incident_ids,  -- All incidents that it is about.
FROM stored.notifications
WHERE wanted
WINDOW message AS (PARTITION BY date_trunc('minute', time), if(reason IN ('reminder', 'resolved'), reason, 'trouble'))
QUALIFY row_number() OVER (message ORDER BY rank DESC, machines DESC, time, thread_id) = 1
