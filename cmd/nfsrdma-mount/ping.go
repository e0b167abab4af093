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
	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/rpc"
)

// pingTimeout bounds each call, which a hard mount would try for ever.
const pingTimeout = 5 * time.Second

type pingReport struct {
	Address string      `json:"address"`
	Proto   string      `json:"proto"`
	Version nfs.Version `json:"version"`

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
		e.options.Version, err = a.checkExists(ctx, operand)
	}
	if err != nil {
		return nil, err
	}
	t, version, err := e.dial(ctx)
	if err != nil {
		return nil, err
	}
	defer func() { _ = t.Close() }()
	report := &pingReport{Address: e.address(), Proto: string(nfsrdma.TCP), Version: version}
	for range count {
		took, err := timeNull(ctx, t, version)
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

// dial connects without MOUNT, with version 3 unless another is named or the server refuses it.
func (e endpoint) dial(ctx context.Context) (rpc.Transport, nfs.Version, error) {
	named := e.options.Version
	var err3 error
	if named == "" || named == nfs.Version3 {
		t, err := nfsrdma.Dial(ctx, e.source.Host, nfs3.Program, nfs3.Version, e.options)
		if _, refused := errors.AsType[*rpc.AcceptError](err); !refused || named != "" {
			return t, nfs.Version3, err
		}
		e.options.Version, err3 = nfs.Version4, err
	}
	version, err := e.minorVersion(ctx)
	if err != nil && err3 != nil {
		err = fmt.Errorf("%w; version 4 failed too: %w", err3, err)
	}
	if err != nil {
		return nil, "", err
	}
	t, err := nfsrdma.Dial(ctx, e.source.Host, nfs4.Program, nfs4.Version, e.options)
	return t, version, err
}

// minorVersion mounts the server's root, because NULL is the same in all minor versions.
func (e endpoint) minorVersion(ctx context.Context) (nfs.Version, error) {
	client, err := nfsrdma.Mount(ctx, nfsrdma.Source{Host: e.source.Host}.String(), e.options)
	if err != nil {
		return "", err
	}
	return client.Version(), client.Close()
}

// checkExists returns the version with which it found the operand.
func (a *app) checkExists(ctx context.Context, operand string) (version nfs.Version, _ error) {
	err := a.withRemote(ctx, operand, func(remote remoteOperand) error {
		ctx, cancel := context.WithTimeout(ctx, pingTimeout)
		defer cancel()
		if _, err := remote.client.Lstat(ctx, remote.name); err != nil {
			return cannot("access", operand, err)
		}
		version = remote.client.Version()
		return nil
	})
	return version, err
}

func timeNull(ctx context.Context, t rpc.Transport, version nfs.Version) (time.Duration, error) {
	number := uint32(nfs4.Version)
	if version == nfs.Version3 {
		number = nfs3.Version
	}
	ctx, cancel := context.WithTimeout(ctx, pingTimeout)
	defer cancel()
	start := time.Now()
	err := plaincall.Null(ctx, nfs3.Program, number, t.RoundTrip)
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
	a.printLine("Version      %s", r.Version)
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
