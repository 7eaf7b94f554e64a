// Command vcenter serves govmomi's vCenter simulator over TLS on a free loopback port, with the
// certificate and key that its arguments name. It prints its URL and runs until its standard
// input is closed. The login comes from VSPHERE_USERNAME and VSPHERE_PASSWORD.
package main

import (
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net/url"
	"os"
	"slices"
	"time"

	"github.com/vmware/govmomi/simulator"
	"github.com/vmware/govmomi/vim25/methods"
	"github.com/vmware/govmomi/vim25/soap"
	"github.com/vmware/govmomi/vim25/types"
)

const step = 20 * time.Second

// The instances that vCenter gives for "*", where "" is the total. Other groups have only a total.
var instances = map[string][]string{
	"cpu":         {"", "0", "1"},
	"net":         {"", "vmnic0"},
	"disk":        {"naa.1"},
	"datastore":   {"lun-a", "lun-b"},
	"virtualDisk": {"scsi0:0", "scsi0:1"},
}

// performance mends four things in which the simulator's answers differ from vCenter's: it takes
// "*" for the name of an instance, puts the newest sample first, dates samples by the query and
// not on 20-second marks, and gives 0 for counters that it has no recording of.
type performance struct{ *simulator.PerformanceManager }

func (p *performance) QueryPerf(ctx *simulator.Context, request *types.QueryPerf) soap.HasFault {
	for i := range request.QuerySpec {
		query := &request.QuerySpec[i]
		first, last := query.StartTime.Truncate(step).Add(step), query.EndTime.Truncate(step)
		query.StartTime, query.EndTime = &first, &last
		query.MetricId = p.expanded(query.MetricId)
	}
	body := p.PerformanceManager.QueryPerf(ctx, request).(*methods.QueryPerfBody)
	for _, answer := range body.Res.Returnval {
		entity := answer.(*types.PerfEntityMetric)
		slices.Reverse(entity.SampleInfo)
		for _, series := range entity.Value {
			values := series.(*types.PerfMetricIntSeries).Value
			for i := range values {
				if values[i] == 0 {
					values[i] = 1 + rand.Int64N(50)
				}
			}
		}
	}
	return body
}

func (p *performance) expanded(wanted []types.PerfMetricId) (each []types.PerfMetricId) {
	for _, metric := range wanted {
		at := slices.IndexFunc(p.PerfCounter, func(c types.PerfCounterInfo) bool { return c.Key == metric.CounterId })
		names := instances[p.PerfCounter[at].GroupInfo.GetElementDescription().Key]
		if metric.Instance != "*" || names == nil {
			names = []string{""}
		}
		for _, name := range names {
			each = append(each, types.PerfMetricId{CounterId: metric.CounterId, Instance: name})
		}
	}
	return each
}

func main() {
	certificate, err := tls.LoadX509KeyPair(os.Args[1], os.Args[2])
	if err != nil {
		log.Fatal(err)
	}
	model := simulator.VPX()
	model.ClusterHost = 1
	defer model.Remove()
	if err := model.Create(); err != nil {
		log.Fatal(err)
	}
	objects := model.Map()
	objects.Put(&performance{objects.Get(*model.ServiceContent.PerfManager).(*simulator.PerformanceManager)})

	login := url.UserPassword(os.Getenv("VSPHERE_USERNAME"), os.Getenv("VSPHERE_PASSWORD"))
	model.Service.Listen = &url.URL{Host: "127.0.0.1:0", User: login}
	model.Service.TLS = &tls.Config{Certificates: []tls.Certificate{certificate}}
	server := model.Service.NewServer()
	defer server.Close()
	fmt.Printf("https://%s%s\n", server.URL.Host, server.URL.Path)
	_, _ = io.Copy(io.Discard, os.Stdin)
}
