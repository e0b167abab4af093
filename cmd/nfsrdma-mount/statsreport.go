package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"time"

	"github.com/nfsrdma/nfsrdma/internal/metrics"
	"github.com/nfsrdma/nfsrdma/nfs"
)

// A mountReport is the settings and counters of a running mount, which the stats command reads from it as JSON.
type mountReport struct {
	Source string `json:"source"`
	Dir    string `json:"dir"`
	PID    int    `json:"pid"`
	// Options are those in force, in the syntax of -o.
	Options string `json:"options"`
	// Uptime is the time that the counters cover, since the mount's process started.
	Uptime time.Duration `json:"uptime_ns"`
	metrics.Snapshot
}

var processStart = time.Now()

func (r mountRequest) report(client *nfs.Client) *mountReport {
	report := &mountReport{Source: r.operand, Dir: r.dir, PID: os.Getpid(), Snapshot: metrics.Take(client)}
	report.Uptime = time.Since(processStart)
	report.Options = optionsInForce(&report.Snapshot, &r.options, client.Credential(context.Background()))
	return report
}

func (r *mountReport) encode() []byte {
	encoded, _ := json.Marshal(r) // It holds only strings and integers.
	return encoded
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
