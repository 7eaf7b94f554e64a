2026-03-01T10:00:00Z I! Loaded inputs: win_perf_counters
> win_cpu,host=S1 Busy=40 1772359200000000000
> win_cpu,host=S1 Busy=41 1772359260000000000
