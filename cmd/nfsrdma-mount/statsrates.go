package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"strconv"
	"time"

	"github.com/nfsrdma/nfsrdma/cmd/nfsrdma-mount/internal/display"
	"github.com/nfsrdma/nfsrdma/internal/fusefs"
)

const minInterval = 10 * time.Millisecond

// parseSchedule reads INTERVAL, and COUNT if there is one. A count of 0 has no end.
func parseSchedule(args []string) (interval time.Duration, count int, err error) {
	text := args[0]
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		text += "s"
	}
	if interval, err = time.ParseDuration(text); err != nil || interval < minInterval {
		return 0, 0, fmt.Errorf("invalid interval '%s': give seconds, or a time such as 500ms or 1m, of at least %v", args[0], minInterval)
	}
	if len(args) > 1 {
		if count, err = strconv.Atoi(args[1]); err != nil || count < 1 {
			return 0, 0, fmt.Errorf("invalid count '%s': give a whole number, of at least 1", args[1])
		}
	}
	return interval, count, nil
}

// A rateReport is a mountReport, whose counters still run from the start, and what was done in the latest interval.
type rateReport struct {
	*mountReport
	Rates rates `json:"rates"`
}

type rates struct {
	Interval     time.Duration `json:"interval_ns"`
	Calls        float64       `json:"calls_per_second"`
	ReadBytes    float64       `json:"read_bytes_per_second"`
	WrittenBytes float64       `json:"written_bytes_per_second"`
	// Procedures has the procedures and operations that were called in the interval.
	Procedures []procRates `json:"procedures"`
}

type procRates struct {
	Name   string        `json:"name"`
	Calls  float64       `json:"calls_per_second"`
	Errors uint64        `json:"errors"`
	Mean   time.Duration `json:"mean_latency_ns"`
	P50    time.Duration `json:"p50_latency_ns"`
	P99    time.Duration `json:"p99_latency_ns"`
	Queued time.Duration `json:"mean_queued_ns"`
	OnWire time.Duration `json:"mean_on_wire_ns"`
}

// ratesSince goes by the mount's own clock, so that a late report does not skew them.
func (r *mountReport) ratesSince(before *mountReport) rates {
	s := rates{Interval: r.Uptime - before.Uptime, Procedures: []procRates{}}
	perSecond := func(n uint64) float64 { return float64(n) / s.Interval.Seconds() }
	s.ReadBytes, s.WrittenBytes = perSecond(r.ReadBytes-before.ReadBytes), perSecond(r.WrittenBytes-before.WrittenBytes)
	earlier := before.Calls()
	for i, p := range r.Calls() {
		if i < len(earlier) {
			p = p.Since(earlier[i])
		}
		if p.Calls == 0 {
			continue
		}
		if i <= len(r.Procedures)+len(r.ACLProcedures) { // That includes COMPOUND, and leaves out its operations.
			s.Calls += perSecond(p.Calls)
		}
		s.Procedures = append(s.Procedures, procRates{
			Name: p.Name, Calls: perSecond(p.Calls), Errors: p.Errors, Mean: p.MeanLatency, P50: p.Latency.P50, P99: p.Latency.P99,
			Queued: p.Queued.Total / time.Duration(p.Calls), OnWire: p.OnWire.Total / time.Duration(p.Calls),
		})
	}
	return s
}

// watchMount prints rates until it has done so count times, is stopped, or the mount has gone.
func (a *app) watchMount(ctx context.Context, dir string, interval time.Duration, count int) error {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	before := new(mountReport)
	for n := 1; ; n++ {
		status := askMount(ctx, mountEntry{dir: dir}, false)
		r := status.report
		switch {
		case n > 1 && (errors.Is(status.err, fusefs.ErrNotMountPoint) || errors.Is(status.err, fs.ErrNotExist) ||
			status.err == nil && (r.PID != before.PID || r.Uptime <= before.Uptime)):
			return fmt.Errorf("%s has been unmounted", dir)
		case status.err != nil:
			return status.err
		case r.Uptime == 0:
			return fmt.Errorf("%s was mounted by an older version of this program, which gives no rates", dir)
		}
		if err := a.printRates(rateReport{r, r.ratesSince(before)}, n == 1); err != nil || n == count {
			return err
		}
		before = r
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (a *app) printRates(r rateReport, first bool) error {
	if a.json { // One line each, so that a program can read them as they come.
		encoded, err := json.Marshal(r)
		if err == nil {
			_, err = fmt.Fprintln(a.stdout, display.EscapeJSON(string(encoded)))
		}
		return err
	}
	period := "the last"
	if first {
		period = "since mounting,"
	} else {
		a.printLine("")
	}
	a.printLine("%s  %s on %s, %s %v", time.Now().Format(time.TimeOnly), r.Source, r.Dir, period, age(r.Rates.Interval))
	a.printLine("Server         %s", describeServer(r.Activity))
	a.printLine("In flight      %s", describeCalls(r.Activity))
	a.printLine("Rates          %.1f calls/s, %v/s read, %v/s written; %v unflushed", r.Rates.Calls,
		display.Size(r.Rates.ReadBytes), display.Size(r.Rates.WrittenBytes), display.Size(r.UnflushedBytes))
	const row = "%-20s %9v %6v %9v %9v %9v %9v %9v"
	for i, p := range r.Rates.Procedures {
		if i == 0 {
			a.printLine(row, r.callHeading(), "Calls/s", "Errors", "Mean ms", "Queued ms", "Wire ms", "p50 ms", "p99 ms")
		}
		a.printLine(row, p.Name, fmt.Sprintf("%.1f", p.Calls), p.Errors, inMs(p.Mean), inMs(p.Queued), inMs(p.OnWire), inMs(p.P50), inMs(p.P99))
	}
	return nil
}
