// Command agent is Telegraf, built from its own module with only the plugins that
// vdiscope's configurations name. It runs the given configuration files until its
// standard input is closed, then flushes and ends as the real program does.
package main

import (
	"context"
	"flag"
	"io"
	"log"
	"os"

	"github.com/influxdata/telegraf/agent"
	"github.com/influxdata/telegraf/config"
	"github.com/influxdata/telegraf/logger"
	_ "github.com/influxdata/telegraf/plugins/inputs/execd"
	_ "github.com/influxdata/telegraf/plugins/inputs/tail"
	_ "github.com/influxdata/telegraf/plugins/inputs/vsphere"
	_ "github.com/influxdata/telegraf/plugins/outputs/file"
	_ "github.com/influxdata/telegraf/plugins/outputs/influxdb"
	_ "github.com/influxdata/telegraf/plugins/outputs/influxdb_v2"
	_ "github.com/influxdata/telegraf/plugins/parsers/influx"
	_ "github.com/influxdata/telegraf/plugins/processors/starlark"
	_ "github.com/influxdata/telegraf/plugins/serializers/json"
)

func main() {
	check := flag.Bool("check", false, "only load the configuration")
	flag.Parse()
	settings := config.NewConfig()
	if err := settings.LoadAll(flag.Args()...); err != nil {
		log.Fatal(err)
	}
	if *check {
		return
	}
	if err := logger.SetupLogging(&logger.Config{Debug: settings.Agent.Debug}); err != nil {
		log.Fatal(err)
	}
	ctx, stop := context.WithCancel(context.Background())
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		stop()
	}()
	if err := agent.NewAgent(settings).Run(ctx); err != nil {
		log.Fatal(err)
	}
}
