package main

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/nfsrdma/nfsrdma"
	"github.com/nfsrdma/nfsrdma/internal/fusefs"
	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/xprt"
)

// A mountReport is the settings and counters of a running mount, which the stats command reads from it as JSON.
type mountReport struct {
	Source    string        `json:"source"`
	Dir       string        `json:"dir"`
	PID       int           `json:"pid"`
	Proto     nfsrdma.Proto `json:"proto"`
	Version   nfs.Version   `json:"version"`
	ReadSize  int           `json:"rsize"`
	WriteSize int           `json:"wsize"`
	// Transport is nil over TCP.
	Transport *xprt.Stats     `json:"transport,omitempty"`
	Paths     []rpc.PathStats `json:"paths"`
	nfs.Stats
}

func (r mountRequest) report(client *nfs.Client) *mountReport {
	report := &mountReport{Source: r.operand, Dir: r.dir, PID: os.Getpid(), Proto: nfsrdma.TCP, Stats: client.Stats()}
	report.Version = client.Version()
	report.ReadSize, report.WriteSize = client.Sizes()
	if stats, ok := nfsrdma.StatsOf(client.Transport()); ok {
		report.Proto, report.Transport = nfsrdma.RDMA, &stats
	}
	if paths, ok := client.Transport().(rpc.PathReporter); ok {
		report.Paths = paths.Paths()
	}
	return report
}

func (r *mountReport) encode() []byte {
	encoded, _ := json.Marshal(r) // It holds only strings and integers.
	return encoded
}

func readReport(dir string) (*mountReport, error) {
	encoded, err := fusefs.ReadStats(dir)
	if err != nil {
		return nil, err
	}
	var report mountReport
	return &report, json.Unmarshal(encoded, &report)
}

// summary returns the negotiated settings in the syntax of mount options.
func (r *mountReport) summary() string {
	text := fmt.Sprintf("proto=%s,rsize=%d,wsize=%d", r.Proto, r.ReadSize, r.WriteSize)
	if r.Version != nfs.Version3 {
		text += ",vers=" + string(r.Version)
	}
	if t := r.Transport; t != nil {
		text += fmt.Sprintf(",device=%s,memreg=%v", t.Device, t.Mode)
	}
	return text
}

func (a *app) statsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "stats DIR",
		Short:             "Show the counters of the mount on DIR, to its owner or root",
		Args:              operands(1, 1),
		ValidArgsFunction: completeDirectoryAt(0),
		RunE: func(_ *cobra.Command, args []string) error {
			report, err := readReport(args[0])
			switch {
			case err != nil:
				return err
			case a.json:
				return a.printJSON(report)
			}
			a.printReport(report)
			return nil
		},
	}
	a.addJSONFlag(cmd)
	return cmd
}

func (a *app) printReport(r *mountReport) {
	a.printLine("Mount          %s on %s, process %d", r.Source, r.Dir, r.PID)
	a.printLine("Version        %s", r.Version)
	a.printLine("Transport      %s, rsize %d, wsize %d", r.Proto, r.ReadSize, r.WriteSize)
	if r.Transport != nil {
		a.printTransport(r.Transport)
	}
	for _, p := range r.Paths {
		a.printLine("Path           %s", describePath(p))
	}
	row, heading := "%-12s %10v %8v %10v %10v", "Procedure"
	if len(r.Operations) > 0 {
		row, heading = "%-16s %10v %8v %10v %10v", "Operation"
	}
	milliseconds := func(d time.Duration) string { return fmt.Sprintf("%.3f", d.Seconds()*1000) }
	a.printLine("")
	a.printLine(row, heading, "Calls", "Errors", "Mean ms", "Max ms")
	for _, p := range slices.Concat(r.Procedures, r.ACLProcedures, r.Operations) {
		if p.Calls > 0 {
			a.printLine(row, p.Name, p.Calls, p.Errors, milliseconds(p.MeanLatency), milliseconds(p.MaxLatency))
		}
	}
}

func describePath(p rpc.PathStats) string {
	text, state := p.String(), "up"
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
