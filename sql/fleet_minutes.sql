-- One row is a pool's machines of one role in one minute. Figures are means over those machines, each with its weight, so `weighted_avg(cpu_pct, cpu_pct_weight)` is the same as over their own rows, and far quicker.
SELECT
    time,  -- The start of the minute.
    pool,  -- The pool.
    role,  -- The machines' role.
    counts_users,  -- Whether their users count in a total. Machines that differ in this have separate rows.
    machines,  -- How many have a row in `host_minutes`.
    $fleet_metrics
FROM stored.fleet_minutes
