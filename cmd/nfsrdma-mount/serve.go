package main

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strings"

	"github.com/spf13/cobra"

	"github.com/nfsrdma/nfsrdma/cmd/nfsrdma-mount/internal/display"
	"github.com/nfsrdma/nfsrdma/cmd/nfsrdma-mount/internal/embedded"
	"github.com/nfsrdma/nfsrdma/internal/tracetext"
	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/sim/server"
)

const (
	defaultRDMAPort  = 20049
	defaultTCPPort   = 2049
	defaultMountPort = 20048
)

// servedVersions is what vers= limits the server to. Without that option it serves all.
var servedVersions = map[nfs.Version]server.Versions{
	nfs.Version3: server.Version3, nfs.Version4: server.Version41 | server.Version42,
	nfs.Version41: server.Version41, nfs.Version42: server.Version42,
}

func (a *app) serveCommand() *cobra.Command {
	var config embedded.Config
	var faults serveFlags
	size := display.Size(1 << 30)
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Serve an in-memory " + server.Export + " over iWARP and TCP, with no authentication",
		Long:  serveHelp,
		Example: "  " + program + " serve --personality linux --check -o trace=-\n" +
			"  " + program + " serve --fault fail=EDQUOT,proc=WRITE,path=big --fault delay-reply=2s,times=always\n" +
			"  " + program + " serve --seed 7 --rate 0.05",
		Args: operands(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if faults.list {
				a.listFaults()
				return nil
			}
			if err := a.applyServeFlags(&config, &faults, cmd.Flags()); err != nil {
				return err
			}
			config.MaxBytes, config.CRC = int64(size), a.options.CRC
			config.Versions = servedVersions[a.options.Version]
			return a.serve(cmd.Context(), config, faults.rdmaOnlyNotes(config.Personality))
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&config.Host, "address", "127.0.0.1", "the address to listen on")
	flags.Uint16Var(&config.RDMAPort, "port", defaultRDMAPort, "the `port` of NFS/RDMA; 0 picks a free one")
	flags.Uint16Var(&config.TCPPort, "tcp-port", defaultTCPPort, "the `port` of NFS over TCP; 0 picks a free one")
	flags.Uint16Var(&config.MountPort, "mount-port", defaultMountPort, "the `port` of MOUNT; 0 picks a free one")
	flags.Var(&size, "size", "the most data to hold, such as 512M or 4G")
	faults.addTo(flags)
	return cmd
}

func (a *app) serve(ctx context.Context, config embedded.Config, notes []string) error {
	if config.Host = strings.Trim(config.Host, "[]"); config.Host == "" {
		return errors.New("--address is empty; 0.0.0.0 is the way to listen everywhere")
	}
	if name := a.options.TraceFile; name != "" {
		trace, err := tracetext.Open(name, a.logger())
		if err != nil {
			return fmt.Errorf("cannot open the trace: %w", err)
		}
		defer trace.Close()
		config.Script.Harness.Trace = trace.Trace
	}
	s, err := embedded.Start(config)
	if errors.Is(err, embedded.ErrListen) {
		return fmt.Errorf("%w; check --address, or choose another --port, --tcp-port or --mount-port", err)
	} else if err != nil {
		return errors.New(flagWords.Replace(err.Error()))
	}
	for _, note := range notes {
		a.say("%s", note)
	}
	ready := ctx.Err() == nil
	a.announce(s, display.Size(config.MaxBytes))
	// Whoever has read the ports may have sent a signal already. Any other cause means that they could not be printed.
	cause := context.Cause(ctx)
	_, signalled := errors.AsType[signalError](cause)
	a.runsUntilStopped = ready && (cause == nil || signalled)
	<-ctx.Done()
	if err := s.Close(); err != nil {
		for line := range strings.SplitSeq(err.Error(), "\n") {
			a.report(errors.New(line))
		}
	}
	return nil
}

func (a *app) announce(s *embedded.Server, size display.Size) {
	a.say("this server has no authentication, and keeps up to %v only in memory: it is lost on exit", size)
	if !s.RDMA.Addr().IsLoopback() {
		a.say("warning: %v is not a loopback address: anyone who reaches it can read and change every file",
			s.RDMA.Addr())
	}
	a.printLine("NFS/RDMA  %v", s.RDMA)
	a.printLine("NFS/TCP   %v", s.TCP)
	a.printLine("MOUNT     %v", s.Mount)
	options := fmt.Sprintf("port=%d,mountport=%d", s.RDMA.Port(), s.Mount.Port())
	if addr := s.RDMA.Addr(); !addr.IsLoopback() && !addr.IsUnspecified() {
		// Without this option, the client would pick a RoCE adapter that has a route to the address.
		options += ",device=soft"
	}
	a.printLine("Try: %s ls -l %s -o %s", program, quotedSource(s.RDMA.Addr()), options)
}

// quotedSource returns the SERVER:/PATH of a server that listens on addr, quoted for the shell if need be.
func quotedSource(addr netip.Addr) string {
	switch {
	case addr.IsUnspecified():
		return "127.0.0.1:" + server.Export
	case addr.Is6():
		return fmt.Sprintf("'[%v]:%s'", addr, server.Export)
	}
	return fmt.Sprintf("%v:%s", addr, server.Export)
}
