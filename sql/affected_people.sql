-- One row is a person whom an incident affected at some time. It needs the agent's session list, or timings that name the user.
SELECT
    incident_id,  -- The incident.
    user_name,  -- The account.
    host,  -- The machine on which it last affected them.
FROM stored.affected_people
