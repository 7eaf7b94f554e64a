-- One row is a pool's machines of one role in one hour, with figures and weights as in `fleet_minutes`.
SELECT
    time,  -- The start of the hour.
    pool,  -- The pool.
    role,  -- The machines' role.
    counts_users,  -- Whether their users count in a total. Machines that differ in this have separate rows.
    machines,  -- How many have a row in `host_hours`.
    total_users,  -- Their users together, as a mean over the hour. Add up only rows with `counts_users`.
    $fleet_metrics
FROM stored.fleet_hours
