-- The numbers of `samples` in a period, without the rejected ones. `series` is the same for all readings of one series.
CREATE OR REPLACE MACRO counter_readings(period_start, period_end) AS TABLE
SELECT
    time, host, measurement, object, instance, counter, value, tags, tie,
    hash(host, measurement, object, instance, counter, tags) AS series
FROM stored.samples
ANTI JOIN stored.rejected_samples USING (time, counter, value)
-- No counter is that large, and the squares behind a slope would overflow.
WHERE time >= period_start::TIMESTAMPTZ AND time < period_end::TIMESTAMPTZ AND abs(value) < 1e100
