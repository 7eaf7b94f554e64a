package main

import (
	_ "github.com/influxdata/telegraf/plugins/inputs/win_eventlog"
	_ "github.com/influxdata/telegraf/plugins/inputs/win_perf_counters"
	_ "github.com/influxdata/telegraf/plugins/inputs/win_wmi"
)
