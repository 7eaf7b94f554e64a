-- One row is a name that a machine was seen under.
SELECT
    name,  -- `samples.host` in lower case, with any `dns_domain` tag after it, or a VM's name in an instance.
    vm_id,  -- For a VM's display name: vSphere's `moid`, or else the hypervisor that it is on. NULL for a machine's own name.
    host,  -- The machine.
    min(time) AS first_day,  -- The first UTC day on which the name stood for it.
    max(time) AS last_day,  -- The last.
FROM stored.machine_names
GROUP BY name, vm_id, host
