-- One row is one test in an imported DiskSpd, Iometer or WCAT file, with the totals that the tool gave. Each DiskSpd target has its own.
WITH results AS (
    SELECT
        time, name_seen(host, tags) AS name, origin, tags,
        map_from_entries(list((counter, value))) AS figures,
        max(text) FILTER (counter = 'target') AS target
    FROM stored.samples
    WHERE measurement = 'vdi_benchmark'
    GROUP BY time, host, origin, tags
)
SELECT
    time,  -- When the test began.
    coalesce(machine, name) AS host,  -- The machine tested, as in `machines`.
    tags ->> 'tool' AS tool,  -- diskspd, iometer or wcat.
    tags ->> 'test' AS test,  -- The workload. Only results of the same one compare.
    target,  -- The folder or disk that DiskSpd tested.
    run,  -- The name given with `import --run`.
    file,  -- The file's name.
    figures['seconds'] AS seconds,  -- How long it measured.
    figures['ios'] AS ios,  -- Reads and writes done.
    figures['bytes'] AS bytes,  -- Bytes read and written.
    figures['iops'] AS iops,  -- Reads and writes a second.
    figures['read_iops'] AS read_iops,  -- Reads a second.
    figures['write_iops'] AS write_iops,  -- Writes a second.
    figures['mb_per_s'] AS mb_per_s,  -- Disk throughput, in 2^20 bytes a second.
    figures['read_mb_per_s'] AS read_mb_per_s,  -- The part of it that was read.
    figures['write_mb_per_s'] AS write_mb_per_s,  -- The part of it that was written.
    figures['latency_ms'] AS latency_ms,  -- The mean time of an I/O, or for WCAT to the last byte of a response.
    figures['latency_p95_ms'] AS latency_p95_ms,  -- Its 95th percentile.
    figures['latency_max_ms'] AS latency_max_ms,  -- Its maximum.
    figures['cpu_pct'] AS cpu_pct,  -- CPU in use on the machine tested.
    figures['clients'] AS clients,  -- WCAT's virtual clients, over all its client machines.
    figures['transactions'] AS transactions,  -- WCAT's transactions.
    figures['transactions_per_s'] AS transactions_per_s,  -- WCAT's transactions a second.
    figures['requests'] AS requests,  -- WCAT's requests, failed ones included.
    figures['requests_per_s'] AS requests_per_s,  -- WCAT's requests a second, failed ones included.
    figures['mbit_per_s'] AS mbit_per_s,  -- WCAT's traffic, in megabits a second.
    figures['errors'] AS errors,  -- Failed I/Os or requests.
    100 * figures['errors'] / nullif(coalesce(figures['requests'], figures['ios'] + figures['errors']), 0) AS errors_pct,  -- Their share.
    origin,  -- The `origin` of a row of `imports`.
FROM results
LEFT JOIN (
    SELECT name, arg_max(host, time) AS machine FROM stored.machine_names WHERE vm_id IS NULL GROUP BY name
) USING (name)
LEFT JOIN stored.imports USING (origin)
