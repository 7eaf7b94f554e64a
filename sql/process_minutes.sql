-- One row is a program, which is all the processes of one name, in one session in one minute.
-- It has no row while it is not running, or not among the heaviest that the agent sends.
SELECT
    time,  -- The start of the minute.
    host,  -- The machine that it ran on.
    process,  -- Its name, without `.exe`. NULL stands for all of the session's other programs together.
    user_name,  -- The session's account, or with procstat the process's. NULL for services, and if it is not known.
    session_id,  -- Windows' session id, which is 0 for services. NULL if the source does not tell it.
    cpu_pct,  -- Its share of the whole machine's CPU. NULL if the number of CPUs is not known. (%)
    busy_cpus,  -- How many logical CPUs it kept busy. One busy thread is 1.
    mem_gb,  -- Its private bytes, or else its private or its whole working set. (GB)
    io_per_s,  -- Its reads and writes, of files, the network and devices. Cached reads count too. (IO/s)
    handles,  -- Its open handles.
FROM stored.process_minutes
