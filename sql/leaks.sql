-- One row is a program whose memory or handles have kept growing, in ten minutes in which they still do.
SELECT
    time,  -- The start of the ten minutes.
    host,  -- The machine that it runs on.
    process,  -- Its name, as in `process_minutes`.
    user_name,  -- Its session's account, if that is known.
    session_id,  -- Windows' session id, which is 0 for services.
    metric,  -- What grows: `mem_gb` or `handles`.
    size,  -- The least that it held in the ten minutes, in GB or handles.
    per_hour,  -- Its growth an hour, in GB or handles.
    hours_left,  -- Until the machine has no memory available, or the program reaches Windows' 16.7 million handles.
FROM stored.leaks
