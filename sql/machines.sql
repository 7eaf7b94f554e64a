-- One row is a machine, over a span in which these facts hold.
WITH days AS (
    SELECT *, (role, pool, counts_users, name_source, role_source, pool_source) AS facts FROM stored.machines
),
changes AS (
    FROM days QUALIFY facts IS DISTINCT FROM lag(facts) OVER (PARTITION BY host ORDER BY time)
)
SELECT
    host,  -- Its name, in lower case. It has its domain only if another machine had the short name first.
    first_seen AS valid_from,  -- The first minute of the span.
    lead(first_seen) OVER (PARTITION BY host ORDER BY time) AS valid_to,  -- The start of its next span. NULL for its latest.
    role,  -- esxi, hyperv, session-host, desktop, web, broker or pvs. NULL if nothing tells.
    pool,  -- The machines that share its workload.
    counts_users,  -- Whether its users count in a total, so that none counts on a VM and on its hypervisor.
    name_source,  -- Where its name came from.
    role_source,  -- Where its role came from.
    pool_source,  -- Where its pool came from.
FROM changes
