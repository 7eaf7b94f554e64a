-- Rows that cover exactly a period: its whole hours, and the minutes at its edges. Each mean has its weight beside it,
-- so `weighted_avg(iops_per_user, iops_per_user_weight)` is right over any times and machines.
CREATE OR REPLACE MACRO figures_between(period_start, period_end) AS TABLE
FROM stored.host_hours
WHERE time >= next_hour(period_start) AND time < last_hour(period_end)
UNION ALL BY NAME
SELECT $minutes_as_hours
FROM (
    FROM stored.host_minutes
    WHERE time >= period_start::TIMESTAMPTZ AND time < least(next_hour(period_start), period_end::TIMESTAMPTZ)
    UNION ALL
    FROM stored.host_minutes
    WHERE time >= greatest(next_hour(period_start), last_hour(period_end)) AND time < period_end::TIMESTAMPTZ
)
