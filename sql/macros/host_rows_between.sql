-- The rows of `host_minutes` in a period, or of `host_hours` if it is longer than two days. Both have the columns of `figures_between`, and both ends count, as does the hour in which a long period starts.
CREATE OR REPLACE MACRO host_rows_between(period_start, period_end) AS TABLE
-- Chosen as text, since DuckDB takes longer to bind a wide view than to read a week of it.
FROM query(CASE WHEN reads_hours(period_start, period_end)
                THEN 'FROM stored.host_hours'
                ELSE 'SELECT $minutes_as_hours FROM stored.host_minutes' END)
WHERE time BETWEEN date_trunc(if(reads_hours(period_start, period_end), 'hour', 'second'), period_start::TIMESTAMPTZ) AND period_end::TIMESTAMPTZ
