-- The first whole hour at or after `instant`.
CREATE OR REPLACE MACRO next_hour(instant) AS
last_hour(instant::TIMESTAMPTZ + INTERVAL '3599999999 microseconds')
