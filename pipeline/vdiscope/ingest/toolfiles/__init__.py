"""Files of test tools: DiskSpd, Iometer, WCAT and broker timer logs. Each becomes line protocol."""
