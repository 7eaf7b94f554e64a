-- One row is something that people changed, as recorded with `vdiscope mark`.
SELECT
    time,  -- When it took effect.
    pool,  -- The pool that was changed. NULL, with no host, for the whole estate.
    host,  -- The machine that was changed, if it was only one.
    text,  -- What was changed.
FROM stored.changes
