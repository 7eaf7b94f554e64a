-- One row is a pool's cost per user or median wait in one busy hour, beside what is usual for it at that load and hour of the week.
SELECT
    time,  -- The start of the hour.
    pool,  -- The inventory's pool, or else the machines' common name, such as `rds*`.
    role,  -- The layer of the pool that was measured.
    metric,  -- cpu_pct, mem_used_gb, iops or net_kbps for each user, or logon_ms, logon_phase_ms, cold_launch_ms or warm_launch_ms.
    name,  -- The phase or application, for a wait.
    users,  -- The users of the whole pool, or the number of waits.
    value AS per_user,  -- The figure of the pool's median machine, or the median wait.
    expected AS usual_per_user,  -- The figure that the pool's own history gives.
    100 * (value / expected - 1) AS change_pct,  -- How far above the usual it is.
    reference_hours,  -- The busy hours that the usual figure rests on.
FROM stored.site_baselines
