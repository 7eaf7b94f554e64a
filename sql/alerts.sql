-- One row is a finding for as long as it has one severity, with what the notification policy made of it.
-- Overlapping findings of one timing rule on one machine, such as slow launches of several applications, are one row.
SELECT
    a.time,  -- When it was found. If it was held back, by a mute or as one person's, when that ended.
    a.state,  -- `notified`, or why not: `recurring`, `muted` or `one_person`. Warnings are sent only where a route asks for them.
    a.severity,  -- `warning` or `critical`. A warning that users feel also counts as critical while its cause is.
    a.rule,  -- A `rule` of the `rules` view.
    a.title,  -- What it means.
    a.host,  -- The machine. NULL for a whole pool.
    a.instance,  -- The disk, application, feed or layer, for a rule that looks at each.
    a.pool,  -- The machine's pool.
    a.parent_host,  -- The hypervisor that the machine ran on.
    a.started_at,  -- Its first reading at this severity.
    a.last_seen_at,  -- The end of its latest one.
    a.over_at,  -- When it was known to be over. NULL while it lasts.
    a.incident_id,  -- The incident that it belongs to.
    a.thread_id,  -- The same for all alerts that one notification stands for. It is the `key` of a webhook and PagerDuty's `dedup_key`.
FROM stored.alerts a
