-- One row is a candidate for the cause of an incident.
SELECT
    incident_id,  -- The incident.
    rank,  -- 1 is the incident's own cause, or its symptom where the cause is not known. The rest were weighed and found weaker.
    rule,  -- The rule of the candidate's finding.
    title,  -- That finding's title.
    host,  -- The machine. Where a VM is the culprit on a hypervisor, it is that VM.
    user_name,  -- The account whose session is the culprit.
    process,  -- The program that is the culprit.
    phase,  -- The logon phase that is the culprit.
    100 * share AS share_pct,  -- How much of the rise in load the culprit accounts for.
    score,  -- From 0 to 1: how well it accounts for the symptom. NULL if there is no symptom.
    evidence,  -- Why, in words.
FROM stored.causes
