-- One row is a reading that cannot be true. It stays in `samples`, and counts in no figure.
SELECT DISTINCT
    time,  -- When it was measured.
    host,  -- The machine.
    object,  -- The perfmon object, or the measurement.
    instance,  -- The instance.
    counter,  -- The counter, as the source spelled it.
    value,  -- The reading.
    reason,  -- Why it cannot be true.
FROM stored.rejected_samples
