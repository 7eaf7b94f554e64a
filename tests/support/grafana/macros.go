package main

import (
	"fmt"
	"time"

	"github.com/grafana/grafana-plugin-sdk-go/backend"
	"github.com/grafana/grafana-plugin-sdk-go/data/sqlutil"
)

// expandMacros adds the data source's own macros to the SDK's, which include $__timeFilter.
// The ends of the range keep the request's offset from UTC, as they keep that of Grafana's process.
func expandMacros(asked request) (string, error) {
	interval := fmt.Sprintf("interval '%d second'", asked.IntervalMs/1000)
	macros := sqlutil.Macros{
		"timeFrom": constant(timestamp(asked.From)),
		"timeTo":   constant(timestamp(asked.To)),
		"interval": constant(interval),
		"dateBin": func(_ *sqlutil.Query, arguments []string) (string, error) {
			if len(arguments) != 1 {
				return "", sqlutil.ErrorBadArgumentCount
			}
			return fmt.Sprintf("date_bin(%s, %s, timestamp '1970-01-01T00:00:00Z')", interval, arguments[0]), nil
		},
	}
	return sqlutil.Interpolate(&sqlutil.Query{
		RawSQL:    asked.RawSQL,
		Interval:  time.Duration(asked.IntervalMs) * time.Millisecond,
		TimeRange: backend.TimeRange{From: asked.From, To: asked.To},
	}, macros)
}

func timestamp(at time.Time) string {
	return fmt.Sprintf("cast('%s' as timestamp)", at.Format(time.RFC3339))
}

func constant(text string) sqlutil.MacroFunc {
	return func(*sqlutil.Query, []string) (string, error) { return text, nil }
}
