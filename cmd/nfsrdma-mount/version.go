package main

import (
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/nfsrdma/nfsrdma/verbs/ibv"
)

type version struct {
	Version  string `json:"version"`
	Revision string `json:"revision,omitempty"`
	Modified bool   `json:"modified,omitempty"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
	Hardware bool   `json:"hardware"`
}

func (a *app) versionCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "version",
		Short: "Print the version",
		Args:  operands(0, 0),
		RunE:  func(*cobra.Command, []string) error { return a.printVersion() },
	}
	a.addJSONFlag(cmd)
	return cmd
}

func (a *app) printVersion() error {
	if a.json {
		return a.printJSON(thisVersion())
	}
	a.printLine("%s", thisVersion())
	return nil
}

func (v version) String() string {
	support := "without RDMA hardware support (build tag ibverbs)"
	if v.Hardware {
		support = "with RDMA hardware support"
	}
	return fmt.Sprintf("%s %s %s %s, %s", program, v.Version, v.Go, v.Platform, support)
}

func thisVersion() version {
	info, ok := debug.ReadBuildInfo()
	if !ok {
		info = &debug.BuildInfo{}
	}
	return versionOf(info)
}

func versionOf(info *debug.BuildInfo) version {
	v := version{
		Version: info.Main.Version, Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH,
		Hardware: ibv.Built,
	}
	for _, setting := range info.Settings {
		switch setting.Key {
		case "vcs.revision":
			v.Revision = setting.Value
		case "vcs.modified":
			v.Modified = setting.Value == "true"
		}
	}
	if v.Version != "" && v.Version != "(devel)" {
		return v
	}
	v.Version = "devel"
	if v.Revision != "" {
		v.Version += "-" + v.Revision[:min(len(v.Revision), 12)]
	}
	if v.Modified {
		v.Version += "+dirty"
	}
	return v
}
