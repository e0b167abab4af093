package main

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/nfsrdma/nfsrdma"
	"github.com/nfsrdma/nfsrdma/internal/transport/plaincall"
	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/rpc"
)

// pingTimeout bounds each call, which a hard mount would try for ever.
const pingTimeout = 5 * time.Second

type pingReport struct {
	Address string `json:"address"`
	Proto   string `json:"proto"`

	Device             string `json:"device,omitempty"`
	Mode               string `json:"mode,omitempty"`
	RemoteInvalidation bool   `json:"remote_invalidation"`
	SendThreshold      int    `json:"send_threshold,omitempty"`
	ReceiveThreshold   int    `json:"receive_threshold,omitempty"`
	Credits            int    `json:"credits,omitempty"`

	// Paths is set under remoteports= or localports=. Address is then that of one which works.
	Paths []rpc.PathStats `json:"paths,omitempty"`

	Calls int     `json:"calls"`
	Min   float64 `json:"min_ms"`
	Mean  float64 `json:"mean_ms"`
	Max   float64 `json:"max_ms"`
}

func (a *app) pingCommand() *cobra.Command {
	var count int
	cmd := &cobra.Command{
		Use:   "ping SERVER[:/PATH]",
		Short: "Connect, show what was negotiated, and time NULL calls",
		Args:  operands(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if count < 1 {
				return errors.New("--count must be at least 1")
			}
			report, err := a.ping(cmd.Context(), withColon(args[0]), count)
			if err != nil {
				return err
			}
			return a.printPing(report)
		},
	}
	cmd.Flags().IntVarP(&count, "count", "c", 4, "the number of calls")
	a.addJSONFlag(cmd)
	return cmd
}

// withColon turns an operand that names only a server into a source, by adding the colon that ParseSource needs.
func withColon(operand string) string {
	if ip, err := netip.ParseAddr(strings.Trim(operand, "[]")); err == nil {
		return nfsrdma.Source{Host: ip.String()}.String()
	}
	if strings.ContainsAny(operand, ":/") {
		return operand
	}
	return operand + ":"
}

func (a *app) ping(ctx context.Context, operand string, count int) (*pingReport, error) {
	e, err := a.endpoint(operand)
	if err == nil && e.source.Path != "/" {
		err = a.checkExists(ctx, operand)
	}
	if err != nil {
		return nil, err
	}
	t, err := nfsrdma.Dial(ctx, e.source.Host, nfs3.Program, nfs3.Version, e.options)
	if err != nil {
		return nil, err
	}
	defer func() { _ = t.Close() }()
	report := &pingReport{Address: e.address(), Proto: string(nfsrdma.TCP)}
	for range count {
		took, err := timeNull(ctx, t)
		if err != nil {
			return nil, fmt.Errorf("NULL call %d to %s: %w", report.Calls+1, report.Address, err)
		}
		report.add(took)
	}
	if reporter, ok := t.(rpc.PathReporter); ok && (len(e.options.RemotePorts) > 0 || e.options.RemotePortsDNS || len(e.options.LocalPorts) > 0) {
		report.Paths = reporter.Paths()
		report.Address = slices.MaxFunc(report.Paths, func(a, b rpc.PathStats) int { return a.Live - b.Live }).Server
	}
	if stats, ok := nfsrdma.StatsOf(t); ok {
		report.Proto, report.Device, report.Mode = string(nfsrdma.RDMA), stats.Device, stats.Mode.String()
		report.SendThreshold, report.ReceiveThreshold = stats.SendThreshold, stats.ReceiveThreshold
		report.Credits, report.RemoteInvalidation = stats.Credits, stats.RemoteInvalidation
	}
	return report, nil
}

func (a *app) checkExists(ctx context.Context, operand string) error {
	return a.withRemote(ctx, operand, func(remote remoteOperand) error {
		ctx, cancel := context.WithTimeout(ctx, pingTimeout)
		defer cancel()
		if _, err := remote.client.Lstat(ctx, remote.name); err != nil {
			return cannot("access", operand, err)
		}
		return nil
	})
}

func timeNull(ctx context.Context, t rpc.Transport) (time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, pingTimeout)
	defer cancel()
	start := time.Now()
	err := plaincall.Null(ctx, nfs3.Program, nfs3.Version, t.RoundTrip)
	if errors.Is(err, context.DeadlineExceeded) {
		return 0, fmt.Errorf("no answer in %v", pingTimeout)
	}
	return time.Since(start), err
}

func (r *pingReport) add(took time.Duration) {
	ms := float64(took) / float64(time.Millisecond)
	if r.Calls++; r.Calls == 1 {
		r.Min = ms
	}
	r.Min, r.Max = min(r.Min, ms), max(r.Max, ms)
	r.Mean += (ms - r.Mean) / float64(r.Calls)
}

func (a *app) printPing(r *pingReport) error {
	if a.json {
		return a.printJSON(r)
	}
	a.printLine("Address      %s (%s)", r.Address, r.Proto)
	if r.Device != "" {
		a.printLine("Device       %s", r.Device)
		a.printLine("Mode         %s, with %s invalidation", r.Mode, invalidation(r.RemoteInvalidation))
		a.printLine("Thresholds   %d bytes to send, %d to receive", r.SendThreshold, r.ReceiveThreshold)
		a.printLine("Credits      %d", r.Credits)
	}
	for _, p := range r.Paths {
		a.printLine("Path         %s", describePath(p))
	}
	a.printLine("Round trip   min %.3f, mean %.3f, max %.3f ms, over %d calls", r.Min, r.Mean, r.Max, r.Calls)
	return nil
}
