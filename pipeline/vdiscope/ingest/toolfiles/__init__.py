"""Files of test tools: DiskSpd, Iometer, WCAT, timer logs and tables of timings. Each becomes line protocol."""
