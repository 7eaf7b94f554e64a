-- One row is a machine in one minute. Hypervisors and their VMs both have rows, so a fleet total counts one layer.
SELECT
    time,  -- The start of the minute.
    host,  -- The machine, as in `machines`.
    role,  -- Its role.
    pool,  -- Its pool.
    counts_users,  -- Whether its users count in a total, so that none counts on a VM and on its hypervisor.
    parent_host,  -- The hypervisor that a VM ran on.
    baseline,  -- The baselines that the inventory names for it.
    cpu_basis,  -- What `cpu_pct` is over: `turbo` or `nominal` capacity, or as `reported`.
    minutes,  -- The minutes up to this one that the row stands for: 5 in a log taken every 5 minutes.
    seconds,  -- The same time exactly. It is under 60 at the end of a capture.
    $metrics
FROM stored.host_minutes
