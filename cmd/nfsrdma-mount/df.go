package main

import (
	"context"
	"fmt"
	"math"
	"strconv"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/nfsrdma/nfsrdma/cmd/nfsrdma-mount/internal/display"
)

// A usage is the space and the files of one file system, as df --json prints them.
type usage struct {
	Path           string `json:"path"`
	TotalBytes     uint64 `json:"total_bytes"`
	UsedBytes      uint64 `json:"used_bytes"`
	AvailableBytes uint64 `json:"available_bytes"`
	TotalFiles     uint64 `json:"total_files"`
	UsedFiles      uint64 `json:"used_files"`
	AvailableFiles uint64 `json:"available_files"`
}

func (a *app) dfCommand() *cobra.Command {
	var human bool
	cmd := &cobra.Command{
		Use:   "df SERVER:/PATH...",
		Short: "Show the space of the file systems that hold the paths",
		Args:  operands(1, math.MaxInt),
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx, usages := cmd.Context(), []usage{}
			a.each(ctx, args, func(operand string) error {
				return a.withRemote(ctx, operand, func(remote remoteOperand) error {
					u, err := usageOf(ctx, remote, operand)
					if err != nil {
						return cannot("access", operand, err)
					}
					usages = append(usages, u)
					return nil
				})
			})
			switch {
			case ctx.Err() != nil:
				return ctx.Err()
			case a.json:
				return a.printJSON(usages)
			case len(usages) > 0:
				a.printUsages(usages, human)
			}
			return nil
		},
	}
	addHumanFlag(cmd, &human, "show sizes such as 1.5K and 234M")
	a.addJSONFlag(cmd)
	return cmd
}

func usageOf(ctx context.Context, remote remoteOperand, operand string) (usage, error) {
	end, err := remote.follow()
	if err != nil {
		return usage{}, err
	}
	s, err := end.client.StatFS(ctx, end.name)
	return usage{
		Path:       operand,
		TotalBytes: s.TotalBytes, UsedBytes: s.TotalBytes - min(s.FreeBytes, s.TotalBytes), AvailableBytes: s.AvailBytes,
		TotalFiles: s.TotalFiles, UsedFiles: s.TotalFiles - min(s.FreeFiles, s.TotalFiles), AvailableFiles: s.AvailFiles,
	}, err
}

// percent is rounded up, and leaves out the space that is reserved for root, as in df(1).
func (u usage) percent() string {
	used, available := float64(u.UsedBytes), float64(u.AvailableBytes)
	if used+available == 0 {
		return "-"
	}
	return fmt.Sprintf("%.0f%%", math.Ceil(100*used/(used+available)))
}

func (a *app) printUsages(usages []usage, human bool) {
	rows := [][5]string{{"Filesystem", "1K-blocks", "Used", "Available", "Use%"}}
	size := func(n uint64) string { return strconv.FormatUint(n/1024+min(n%1024, 1), 10) }
	if human {
		rows[0][1], rows[0][3] = "Size", "Avail"
		size = func(n uint64) string { return humanSize(int64(min(n, math.MaxInt64))) }
	}
	for _, u := range usages {
		rows = append(rows, [5]string{display.Escape(u.Path), size(u.TotalBytes), size(u.UsedBytes), size(u.AvailableBytes), u.percent()})
	}
	w := [5]int{14, 5, 5, 5, 4} // These are the least widths in GNU's df.
	for _, row := range rows {
		for i, cell := range row {
			w[i] = max(w[i], utf8.RuneCountInString(cell))
		}
	}
	for _, row := range rows {
		a.printLine("%-*s %*s %*s %*s %*s", w[0], row[0], w[1], row[1], w[2], row[2], w[3], row[3], w[4], row[4])
	}
}
