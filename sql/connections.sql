-- One row is an attempt to connect, from a broker.
SELECT
    time,  -- When it was made, or when it failed.
    user_name,  -- Who made it.
    pool,  -- The pool that it was for. NULL if Citrix failed it before it chose a machine.
    host,  -- The machine, if one was chosen.
    ok,  -- Whether it was established.
    reason,  -- The broker's own name for the failure.
    client,  -- The name of the person's device, if the broker has it.
    client_address,  -- Its address.
    client_version,  -- The version of Citrix Workspace or Horizon Client on it.
    broker,  -- The broker's name in `vdiscope.toml`.
FROM stored.connections
