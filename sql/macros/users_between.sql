-- Each pool's users in each minute of a period, or with `hourly` in each hour. No user counts twice.
CREATE OR REPLACE MACRO users_between(period_start, period_end, hourly := false) AS TABLE
SELECT time, pool, sum(users) AS users
FROM (
    -- A row of a slow log counts in each of its minutes, and a machine that ran for a part of an hour for that part.
    SELECT time - to_minutes(unnest(range(minutes))) AS time, pool, users
    FROM (
        SELECT time, pool, minutes, sum(users) AS users
        FROM stored.host_minutes
        WHERE NOT hourly AND counts_users AND time >= period_start::TIMESTAMPTZ AND time < period_end::TIMESTAMPTZ
        GROUP BY time, pool, minutes
    )
    UNION ALL
    SELECT time, pool, users * presence
    FROM stored.host_hours
    WHERE hourly AND counts_users AND time >= last_hour(period_start) AND time < period_end::TIMESTAMPTZ
)
WHERE users IS NOT NULL
GROUP BY time, pool
