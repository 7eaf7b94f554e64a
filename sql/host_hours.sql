-- One row is a machine in one hour. Figures are means over time, and those per user are ratios of sums.
SELECT
    time,  -- The start of the hour.
    host,  -- The machine, as in `machines`.
    role,  -- Its role.
    pool,  -- Its pool.
    counts_users,  -- Whether its users count in a total, so that none counts on a VM and on its hypervisor.
    parent_host,  -- The hypervisor that a VM ran on.
    baseline,  -- The baselines that the inventory names for it.
    cpu_basis,  -- What `cpu_pct` is over: `turbo` or `nominal` capacity, or as `reported`.
    minutes,  -- How many minutes its rows of `host_minutes` stand for.
    presence,  -- Its share of the minutes in which any machine reported. A fleet's mean is `sum(users * presence)`.
    cost_weight,  -- The user-minutes behind its figures per user. Weigh those by it over several hours.
    $metrics
    $peaks
FROM stored.host_hours
