-- One row is a rule in force.
SELECT
    rule,  -- Its name.
    title,  -- What a finding of it means.
    kind,  -- saturation, deviation or silence.
    resource,  -- What is short.
    metric,  -- What it reads.
    unit,  -- The unit of a finding's `peak` and `threshold`.
    raise_level,  -- A finding begins past this.
    critical_level,  -- It is critical past this.
    clear_level,  -- It ends once readings are no longer past this.
    scale,  -- If set, the levels are multiples of this.
    minutes,  -- How many minutes past a level raise it, with at most half as many calm ones among them.
    readings,  -- How many readings that takes at least.
    source,  -- Where the levels come from.
    advice,  -- What to do next.
FROM stored.rules
