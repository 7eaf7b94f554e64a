-- Each machine's measured figures beside those of its baselines, or of `named` for every machine with users.
-- Baselines are published at full load, so only minutes with 80% or more of the machine's most users count.
-- `note` says where the conditions differ.
CREATE OR REPLACE MACRO against_baselines(period_start, period_end, named := NULL) AS TABLE
WITH busy AS (
    SELECT *
    FROM stored.host_minutes
    WHERE time >= period_start::TIMESTAMPTZ AND time < period_end::TIMESTAMPTZ
      AND users > 0 AND coalesce(named, baseline) IS NOT NULL
    QUALIFY users >= 0.8 * max(users) OVER (PARTITION BY host)
),
measured AS (
    SELECT
        host,
        arg_max(role, time) AS role,
        arg_max(cpu_basis, time) AS basis,
        string_split(arg_max(coalesce(named, baseline), time), ' ') AS names,
        $rollup_users AS load,
        year(max(time)) AS measured_in,
        MAP {
            'users': $rollup_users,
            'cpu_pct': $rollup_cpu_pct,
            'cpu_mhz_per_user': $rollup_cpu_mhz_per_user,
            'mem_gb_per_user': $rollup_mem_gb_per_user,
            'iops_per_user': $rollup_iops_per_user,
            'net_kbps_per_user': $rollup_net_kbps_per_user,
            'vcpus': $rollup_vcpus,
            'vcpus_per_core': $rollup_vcpus_per_core,
            'users_per_core': $rollup_users / $rollup_cpu_cores,
            'users_per_vcpu': $rollup_users / $rollup_vcpus
        } AS figures,
    FROM busy
    GROUP BY host
),
reference AS (
    SELECT *, max(value) FILTER (metric = 'users') OVER (PARTITION BY baseline) AS tested_users
    FROM stored.baselines
)
SELECT
    host,
    baseline,
    metric,
    figures[metric] AS measured,
    value AS reference,
    100 * (figures[metric] / nullif(value, 0) - 1) AS change_pct,
    year,
    nullif(concat_ws('; ',
        CASE WHEN layer = 'hypervisor' AND coalesce(role, '') NOT IN ('esxi', 'hyperv')
            THEN 'the baseline was read at the hypervisor, and this is a guest'
            WHEN layer = 'guest' AND role IN ('esxi', 'hyperv')
            THEN 'the baseline was read in a guest, and this is a hypervisor'
            WHEN layer NOT IN ('hypervisor', 'guest') THEN 'the baseline was read at the ' || layer END,
        CASE WHEN role IN ('esxi', 'hyperv') AND hypervisor <> role THEN 'the baseline ran on ' || hypervisor END,
        CASE WHEN metric <> 'users' AND abs(load / tested_users - 1) > 0.25
            THEN format('the baseline had {:.0f} users, and this had {:.0f}', tested_users, load) END,
        CASE WHEN metric = 'cpu_pct' AND cpu_basis IS DISTINCT FROM basis
            THEN format('this CPU figure is {}, and the basis of the baseline is {}', basis, coalesce(cpu_basis, 'not stated')) END,
        CASE WHEN year <= measured_in - 5 THEN 'the baseline is from ' || year END
    ), '') AS note,
    source,
FROM measured
JOIN reference ON list_contains(names, baseline)
WHERE map_contains(figures, metric)
