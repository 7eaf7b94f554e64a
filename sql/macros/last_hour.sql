-- The last whole hour at or before `instant`.
CREATE OR REPLACE MACRO last_hour(instant) AS
date_trunc('hour', instant::TIMESTAMPTZ AT TIME ZONE 'UTC') AT TIME ZONE 'UTC'
