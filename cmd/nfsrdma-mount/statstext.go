package main

import (
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/nfsrdma/nfsrdma/cmd/nfsrdma-mount/internal/display"
	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/xprt"
)

// printReport puts what is happening now at the top, and repeats trouble at the end, which is all that a short terminal shows.
func (a *app) printReport(r *mountReport) {
	a.printLine("Mount          %s on %s, process %d", r.Source, r.Dir, r.PID)
	a.printLine("Server         %s", describeServer(r.Activity))
	a.printLine("In flight      %s", describeCalls(r.Activity))
	for i, c := range r.Connections {
		a.printLine("Connection %-3d %s", i+1, describeConnection(c))
	}
	a.printLine("Data           %v read, %v written, %v unflushed",
		display.Size(r.ReadBytes), display.Size(r.WrittenBytes), display.Size(r.UnflushedBytes))
	if r.Version != nfs.Version3 {
		a.printLine("Held           %s, %s", counted(r.Locks, "lock"), counted(r.Delegations, "delegation"))
	}
	a.printLine("Options        %s", r.Options)
	a.printLine("Version        %s", r.Version)
	a.printLine("Transport      %s, rsize %d, wsize %d", r.Proto, r.ReadSize, r.WriteSize)
	if r.Transport != nil {
		a.printTransport(r.Transport)
	}
	for _, p := range r.Paths {
		a.printLine("Path           %s", describePath(p))
	}
	const row = "%-20s %9v %6v %8v %8v %8v %8v %9v  %8v %8v  %8v %8v"
	a.printLine("")
	a.printLine("%-37s %-45s  %-17s  %s", "", rule("latency, ms", 45), rule("queued", 17), rule("on the wire", 17))
	a.printLine(row, r.callHeading(), "Calls", "Errors", "Mean", "p50", "p90", "p99", "Max", "p50", "p99", "p50", "p99")
	for _, p := range r.Calls() {
		if p.Calls > 0 {
			a.printLine(row, p.Name, p.Calls, p.Errors, inMs(p.MeanLatency), inMs(p.Latency.P50), inMs(p.Latency.P90), inMs(p.Latency.P99),
				inMs(p.MaxLatency), inMs(p.Queued.P50), inMs(p.Queued.P99), inMs(p.OnWire.P50), inMs(p.OnWire.P99))
		}
	}
	if r.State == nfs.ServerNotAnswering || r.State == nfs.ServerDelaying {
		a.printLine("")
		a.printLine("Server         %s", describeServer(r.Activity))
	}
}

func (r *mountReport) callHeading() string {
	if len(r.Operations) > 0 {
		return "Operation"
	}
	return "Procedure"
}

// rule returns a heading that spans several columns.
func rule(title string, width int) string {
	dashes := width - len(title) - 2
	return strings.Repeat("-", dashes/2) + " " + title + " " + strings.Repeat("-", dashes-dashes/2)
}

func inMs(d time.Duration) string {
	if d >= time.Second {
		return fmt.Sprint(d.Milliseconds())
	}
	return fmt.Sprintf("%.3f", d.Seconds()*1000)
}

// age rounds d to what matters at a glance.
func age(d time.Duration) time.Duration {
	switch {
	case d >= time.Minute:
		return d.Round(time.Second)
	case d >= time.Second:
		return d.Round(100 * time.Millisecond)
	case d >= time.Millisecond:
		return d.Round(time.Millisecond)
	}
	return d.Round(time.Microsecond)
}

func counted(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}

func describeServer(a nfs.Activity) string {
	switch a.State {
	case nfs.ServerAnswering:
		return "answering"
	case nfs.ServerIdle:
		return fmt.Sprintf("not asked lately; the last reply was %v ago", age(a.SinceReply))
	case nfs.ServerDelaying:
		return "DELAYING calls: it asks for them to be tried later, or is recovering"
	case nfs.ServerNotAnswering:
		return fmt.Sprintf("NOT ANSWERING; the last reply was %v ago", age(a.SinceReply))
	}
	return "unknown, since the mount was made by an older version of this program"
}

func describeCalls(a nfs.Activity) string {
	text := counted(a.InFlight, "call")
	if a.InFlight == 0 {
		return text
	}
	text += fmt.Sprintf(", the oldest %s for %v", a.OldestCallName, age(a.OldestCall))
	note := func(n int, what string) {
		if n > 0 {
			text += fmt.Sprintf("; %d waiting %s", n, what)
		}
	}
	note(a.Waiting.Slot, "for a slot")
	note(a.Waiting.Recovery, "for a recovery")
	note(a.Waiting.Retry, "to try again")
	return text
}

func describeConnection(c rpc.ConnectionActivity) string {
	text := fmt.Sprintf("%v: %s, %s", rpc.Path{Server: c.Server, Local: c.Local}, c.State, counted(c.InFlight, "call"))
	if c.InFlight > 0 {
		text += fmt.Sprintf(", the oldest for %v", age(c.OldestCall))
	}
	if c.Error != "" && c.State != rpc.StateConnected {
		text += "; " + c.Error
	}
	return text
}

func (a *app) printMounts(statuses []mountStatus) {
	if len(statuses) == 0 {
		a.say("no nfsrdma file system is mounted")
		return
	}
	rows := [][]string{{"Directory", "Source", "Version", "Proto", "In flight", "Unflushed", "Server"}}
	for _, s := range statuses {
		row := []string{display.Escape(s.dir), display.Escape(s.source)}
		if r := s.report; s.err == nil {
			row = append(row, string(r.Version), string(r.Proto), fmt.Sprint(r.InFlight),
				display.Size(r.UnflushedBytes).String(), describeServer(r.Activity))
		} else {
			row = append(row, "-", "-", "-", "-", "unknown: "+strings.TrimPrefix(s.err.Error(), s.dir+": "))
		}
		rows = append(rows, row)
	}
	widths := make([]int, len(rows[0]))
	for _, row := range rows {
		for i, cell := range row {
			widths[i] = max(widths[i], utf8.RuneCountInString(cell))
		}
	}
	for _, row := range rows {
		for i, cell := range row[:len(row)-1] {
			row[i] = fmt.Sprintf("%-*s", widths[i], cell)
		}
		a.printLine("%s", strings.Join(row, "  "))
	}
}

func describePath(p rpc.PathStats) string {
	text, state := rpc.Path{Server: p.Server, Local: p.Local}.String(), "up"
	if p.Device != "" {
		text += " on " + p.Device
	}
	if p.Live == 0 {
		state = "down"
	}
	text += fmt.Sprintf(": %s, %d of %d connections, %d lost, %d replies", state, p.Live, p.Connections, p.Losses, p.Replies)
	if p.Error != "" {
		text += "; " + p.Error
	}
	return text
}

func (a *app) printTransport(t *xprt.Stats) {
	a.printLine("Device         %s", t.Device)
	a.printLine("Mode           %v, with %s invalidation", t.Mode, invalidation(t.RemoteInvalidation))
	a.printLine("Thresholds     %d bytes to send, %d to receive", t.SendThreshold, t.ReceiveThreshold)
	a.printLine("Credits        %d", t.Credits)
	a.printLine("Connections    %d, with %d reconnects", t.Connections, t.Reconnects)
	a.printLine("Calls          %d: %d inline, %d resent, %d replies dropped",
		t.Calls, t.InlineCalls, t.Resends, t.DroppedReplies)
	a.printLine("Chunks         %d Read, %d position zero, %d Write, %d Reply",
		t.ReadChunks, t.PositionZeroChunks, t.WriteChunks, t.ReplyChunks)
	a.printLine("Registrations  %d", t.Registrations)
	a.printLine("Invalidations  %d local, %d remote", t.LocalInvalidations, t.RemoteInvalidations)
	a.printLine("Bytes          %d direct, %d copied", t.DirectBytes, t.CopiedBytes)
}
