-- One row is a named person's session in one minute.
SELECT
    time,  -- The start of the minute.
    user_name,  -- The account, as the agent or the broker sent it.
    host,  -- The machine that the session ran on.
    session_id,  -- Windows' session id, which is reused after a logoff. NULL for a session that only the broker knows.
    logon_time,  -- When the session began.
    state,  -- The session's last state in the minute, such as `active` or `disconnected`.
    $session_metrics
FROM stored.user_minutes
