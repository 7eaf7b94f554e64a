-- One row for each series of `samples` in a period, whether the catalog knows it or not, in the counter's own unit. The mean weighs each sample by the time since the one before it, `p95` is over the samples, and `trend_per_hour` is the slope of a least-squares line. To save memory, `parts` shares the series out over several calls, one for each `part` from 0.
CREATE OR REPLACE MACRO counter_stats(period_start, period_end, part := 0, parts := 1) AS TABLE
WITH readings AS NOT MATERIALIZED (
    SELECT *, hash(host, measurement, object, instance, counter, tags) AS series, epoch(time) AS second
    FROM stored.samples
    -- No counter is that large, and the squares behind a slope would overflow.
    WHERE time >= period_start::TIMESTAMPTZ AND time < period_end::TIMESTAMPTZ AND abs(value) < 1e100
        AND (parts = 1 OR hash(instance, counter) % parts = part)
),
weighted AS (
    -- The first sample stands for as long as the second does, and none for more than 15 minutes.
    SELECT series, second, value,
        least(coalesce(second - lag(second) OVER w, lead(second) OVER w - second, 1), 900) AS seconds
    FROM readings
    WINDOW w AS (PARTITION BY series ORDER BY second)
),
stats AS (
    SELECT
        series,
        count(*) AS samples,
        min(value) AS min,
        -- Where a spreadsheet dropped the seconds, all samples may share one time.
        if(sum(seconds) > 0, sum(value * seconds) / sum(seconds), avg(value)) AS mean,
        quantile_cont(value, 0.95) AS p95,
        max(value) AS max,
        if(min(second) < max(second), 3600 * regr_slope(value, second), NULL) AS trend_per_hour,
        to_timestamp(arg_min(second, (value, second))) AS min_at,
        to_timestamp(arg_min(second, (-value, second))) AS max_at,
    FROM weighted
    GROUP BY series
)
SELECT host, coalesce(object, measurement) AS object, instance, counter, stats.* EXCLUDE (series), measurement, tags, series
FROM (SELECT DISTINCT series, host, measurement, object, instance, counter, tags FROM readings)
JOIN stats USING (series)
