// Command grafana stands for the back end of Grafana's InfluxDB data source in SQL mode.
//
// It reads one JSON request a line from standard input, and answers each with one JSON line. It calls the
// libraries that Grafana calls. Where Grafana would show an empty or wrong panel in silence, it gives an error.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"time"

	"github.com/apache/arrow-go/v18/arrow/flight/flightsql"
	"github.com/grafana/grafana-plugin-sdk-go/data"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
)

type request struct {
	RawSQL     string    `json:"rawSql"`
	Format     string    `json:"format"`
	From       time.Time `json:"from"`
	To         time.Time `json:"to"`
	IntervalMs int64     `json:"intervalMs"`
}

type field struct {
	Name   string      `json:"name"`
	Kind   string      `json:"kind"`
	Labels data.Labels `json:"labels"`
	Values []any       `json:"values"`
}

type reply struct {
	Error  string  `json:"error,omitempty"`
	Fields []field `json:"fields"`
}

var (
	address  = flag.String("address", "", "host:port of the query server")
	database = flag.String("database", "", "the data source's dbName")
)

func main() {
	flag.Parse()
	requests, replies := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	for {
		var next request
		if err := requests.Decode(&next); errors.Is(err, io.EOF) {
			return
		} else if err != nil {
			log.Fatal(err)
		}
		answer := reply{Fields: []field{}}
		if frame, err := query(next); err != nil {
			answer.Error = err.Error()
		} else if frame != nil {
			answer.Fields = fieldsOf(frame)
		}
		if err := replies.Encode(answer); err != nil {
			log.Fatal(err)
		}
	}
}

// query gives no frame for no rows, as Grafana does.
func query(asked request) (*data.Frame, error) {
	sql, err := expandMacros(asked)
	if err != nil {
		return nil, err
	}
	frame, err := fetch(sql)
	if err != nil || frame.Rows() == 0 {
		return nil, err
	}
	if asked.Format == "table" {
		return frame, nil
	}
	return asTimeSeries(frame)
}

// fetch opens a connection for each query, and leaves gRPC's limit of 4 MiB a message as it is.
func fetch(sql string) (*data.Frame, error) {
	client, err := flightsql.NewClient(*address, nil, nil, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return nil, err
	}
	defer client.Close()

	ctx := metadata.AppendToOutgoingContext(context.Background(), "database", *database)
	if token := os.Getenv("VDISCOPE_READ_TOKEN"); token != "" {
		ctx = metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+token)
	}
	info, err := client.Execute(ctx, sql)
	if err != nil {
		return nil, err
	}
	if len(info.Endpoint) != 1 {
		return nil, fmt.Errorf("%d endpoints, where Grafana needs exactly one", len(info.Endpoint))
	}
	reader, err := client.DoGet(ctx, info.Endpoint[0].Ticket)
	if err != nil {
		return nil, err
	}
	defer reader.Release()
	return readFrame(reader)
}

func fieldsOf(frame *data.Frame) []field {
	fields := make([]field, len(frame.Fields))
	for index, each := range frame.Fields {
		values := make([]any, each.Len())
		for row := range values {
			values[row] = each.At(row)
		}
		fields[index] = field{each.Name, kindOf(each.Type()), each.Labels, values}
	}
	return fields
}

func kindOf(fieldType data.FieldType) string {
	switch {
	case fieldType.Time():
		return "time"
	case fieldType.Numeric():
		return "number"
	default:
		return fieldType.NonNullableType().ItemTypeString()
	}
}
