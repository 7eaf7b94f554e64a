-- One row is a launch, logon or probe.
SELECT
    time,  -- When it was recorded.
    host,  -- The machine that reported it.
    role,  -- Its role, as in `machines`.
    pool,  -- Its pool.
    kind,  -- appv_launch, appv_launch_error, appv_mount, appv_publish, logon, logon_phase, broker, http, poll, or your own word.
    name,  -- The application, package, phase or target.
    user_name,  -- Who waited for it.
    session_id,  -- Their session.
    cold,  -- Whether it was a first launch. Never pool cold launches with warm ones.
    ok,  -- False for a failure or a timeout. NULL where failures are not seen.
    ms,  -- How long it took, or for a timeout how long it was waited for.
    method,  -- How it was timed, such as `timer`, `event log` or `Director`.
FROM stored.timings
