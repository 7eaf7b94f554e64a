-- What does a user cost, day by day? Ratios of sums on one layer, the session hosts.
SELECT
    time::DATE AS day,
    pool,
    weighted_avg(cpu_mhz_per_user, cpu_mhz_per_user_weight) AS cpu_mhz,
    weighted_avg(mem_gb_per_user, mem_gb_per_user_weight) AS mem_gb,
    weighted_avg(iops_per_user, iops_per_user_weight) AS iops,
    weighted_avg(net_kbps_per_user, net_kbps_per_user_weight) AS net_kbps,
FROM figures_between('-infinity', 'infinity')
WHERE role = 'session-host'
GROUP BY day, pool
ORDER BY day, pool
