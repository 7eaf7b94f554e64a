-- One row is a machine at one poll of its broker.
SELECT
    time,  -- The minute of the poll.
    host,  -- The machine.
    pool,  -- Its pool, as in `machines`.
    role,  -- desktop or session-host.
    state,  -- registered, unregistered, off, changing or maintenance. NULL if the broker does not know.
    hypervisor,  -- The host that the broker last saw it on.
    sessions,  -- The broker's own count, with the disconnected ones.
    takes_sessions,  -- Whether a new session could go to it, if need be after a start. An assigned desktop is there for its owner.
    broker,  -- The broker's name in `vdiscope.toml`.
FROM stored.broker_machines
