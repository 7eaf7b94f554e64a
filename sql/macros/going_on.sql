-- Whether a finding or an incident that has begun is still going on at `as_of`. One that an old file ends in the middle of is not.
CREATE OR REPLACE MACRO going_on(ended_at, stale_at, as_of) AS coalesce(ended_at, stale_at) > as_of
