package main

import (
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/grafana/grafana-plugin-sdk-go/data"
)

const rowLimit = 1_000_000

// The types that every Grafana from 11 on converts. It leaves a column of any other type empty.
var fieldTypes = map[arrow.Type]data.FieldType{
	arrow.STRING:    data.FieldTypeNullableString,
	arrow.BOOL:      data.FieldTypeNullableBool,
	arrow.INT8:      data.FieldTypeNullableInt8,
	arrow.INT16:     data.FieldTypeNullableInt16,
	arrow.INT32:     data.FieldTypeNullableInt32,
	arrow.INT64:     data.FieldTypeNullableInt64,
	arrow.UINT8:     data.FieldTypeNullableUint8,
	arrow.UINT16:    data.FieldTypeNullableUint16,
	arrow.UINT32:    data.FieldTypeNullableUint32,
	arrow.UINT64:    data.FieldTypeNullableUint64,
	arrow.FLOAT32:   data.FieldTypeNullableFloat32,
	arrow.FLOAT64:   data.FieldTypeNullableFloat64,
	arrow.TIMESTAMP: data.FieldTypeNullableTime,
}

func readFrame(reader array.RecordReader) (*data.Frame, error) {
	frame := data.NewFrame("")
	for _, column := range reader.Schema().Fields() {
		empty, err := emptyField(column)
		if err != nil {
			return nil, fmt.Errorf("column %q: %w", column.Name, err)
		}
		frame.Fields = append(frame.Fields, empty)
	}
	for reader.Next() {
		for index, column := range reader.RecordBatch().Columns() {
			if err := appendColumn(frame.Fields[index], column); err != nil {
				return nil, err
			}
		}
		if frame.Rows() > rowLimit {
			return nil, errors.New("more rows than Grafana reads")
		}
	}
	if err := reader.Err(); err != nil {
		return nil, fmt.Errorf("the stream broke, which Grafana would hide: %w", err)
	}
	return frame, nil
}

func emptyField(column arrow.Field) (*data.Field, error) {
	fieldType, known := fieldTypes[column.Type.ID()]
	if !known {
		return nil, fmt.Errorf("Grafana does not convert %s", column.Type)
	}
	if stamp, is := column.Type.(*arrow.TimestampType); is && stamp.Unit != arrow.Nanosecond {
		return nil, fmt.Errorf("Grafana reads %s as nanoseconds", column.Type)
	}
	if !column.Nullable {
		return nil, errors.New("not nullable, so Grafana would draw gaps as 0")
	}
	empty := data.NewFieldFromFieldType(fieldType, 0)
	empty.Name = column.Name
	return empty, nil
}

func appendColumn(to *data.Field, column arrow.Array) error {
	start := to.Len()
	to.Extend(column.Len())
	for row := range column.Len() {
		if column.IsNull(row) {
			continue
		}
		value := valueAt(column, row)
		if number, is := value.(float64); is && (math.IsNaN(number) || math.IsInf(number, 0)) {
			return fmt.Errorf("column %q holds %v", to.Name, number)
		}
		to.SetConcrete(start+row, value)
	}
	return nil
}

func valueAt(column arrow.Array, row int) any {
	switch typed := column.(type) {
	case *array.Timestamp:
		return time.Unix(0, int64(typed.Value(row))).UTC()
	case *array.Int8:
		return typed.Value(row)
	case *array.Uint8:
		return typed.Value(row)
	case *array.Float32:
		return typed.Value(row)
	case *array.Float64:
		return typed.Value(row)
	default:
		// For the types that are left, this is the value in its own Go type.
		return column.GetOneForMarshal(row)
	}
}

// asTimeSeries turns a frame with label columns into one field for each series.
func asTimeSeries(frame *data.Frame) (*data.Frame, error) {
	if axis, _ := frame.FieldByName("time"); axis == nil || !axis.Type().Time() {
		return nil, errors.New("no time column found")
	}
	if frame.TimeSeriesSchema().Type == data.TimeSeriesTypeLong {
		return data.LongToWide(frame, nil)
	}
	return frame, nil
}
