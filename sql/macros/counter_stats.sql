-- One row for each series of `counter_readings` in a period, whether the catalog knows it or not, in the counter's own unit. The mean weighs each sample by the time since the one before it, `p95` is over the samples, and `trend_per_hour` is the slope of a least-squares line. To save memory, `parts` shares the series out over several calls, one for each `part` from 0.
CREATE OR REPLACE MACRO counter_stats(period_start, period_end, part := 0, parts := 1) AS TABLE
WITH readings AS NOT MATERIALIZED (
    SELECT *, epoch(time) AS second
    FROM counter_readings(period_start, period_end)
    WHERE parts = 1 OR hash(instance, counter) % parts = part
),
steps AS (
    SELECT series, second, value, second - lag(second) OVER w AS before, lead(second) OVER w - second AS after
    FROM readings
    WINDOW w AS (PARTITION BY series ORDER BY second)
),
weighted AS (
    -- The first sample, or the first after a gap of over 15 minutes, stands for as long as the next does.
    SELECT *, CASE WHEN before <= 900 THEN before WHEN after <= 900 THEN after ELSE 60 END AS seconds
    FROM steps
),
stats AS (
    SELECT
        series,
        count(*) AS samples,
        min(value) AS min,
        -- Where a spreadsheet dropped the seconds, samples share a time, and all weigh the same.
        if(min(seconds) > 0, sum(value * seconds) / sum(seconds), avg(value)) AS mean,
        quantile_cont(value, 0.95) AS p95,
        max(value) AS max,
        if(min(second) < max(second), 3600 * regr_slope(value, second), NULL) AS trend_per_hour,
        to_timestamp(arg_min(second, (value, second))) AS min_at,
        to_timestamp(arg_min(second, (-value, second))) AS max_at,
    FROM weighted
    GROUP BY series
)
SELECT
    coalesce(machine, name) AS host, coalesce(object, measurement) AS object, instance, counter,
    stats.* EXCLUDE (series), measurement, tags, series
FROM (SELECT *, concat_ws('.', rtrim(lower(trim(host)), '.'), lower(tags ->> 'dns_domain')) AS name
      FROM (SELECT DISTINCT series, host, measurement, object, instance, counter, tags FROM readings)) named
JOIN stats USING (series)
-- A VM's display name may be shared, so its id decides.
LEFT JOIN (SELECT name AS known, vm_id, arg_max(host, time) AS machine FROM stored.machine_names GROUP BY ALL)
    ON known = name AND vm_id IS NOT DISTINCT FROM if(measurement LIKE 'vsphere_vm_%', tags ->> 'moid', NULL)
