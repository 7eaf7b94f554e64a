-- One row is something that people changed, as recorded with `vdiscope mark`.
SELECT DISTINCT
    time,  -- When it took effect.
    tags ->> 'pool' AS pool,  -- The pool that was changed. NULL, with no host, for the whole estate.
    tags ->> 'machine' AS host,  -- The machine that was changed, if it was only one.
    text,  -- What was changed.
FROM stored.samples
WHERE measurement = 'vdi_change' AND counter = 'text'
