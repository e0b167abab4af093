package main

import (
	"math"

	"github.com/spf13/cobra"

	"github.com/nfsrdma/nfsrdma/cmd/nfsrdma-mount/internal/fileops"
)

func (a *app) rmCommand() *cobra.Command {
	r := fileops.Remover{OnError: a.report}
	cmd := &cobra.Command{
		Use:   "rm SERVER:/PATH...",
		Short: "Remove files and directories",
		Long: "Remove files on a server as rm(1) does, but without asking.\n" +
			"It never follows a symbolic link at the end of a path, and refuses the root of an export.",
		Args: func(cmd *cobra.Command, args []string) error {
			if r.Force && len(args) == 0 {
				return nil
			}
			return operands(1, math.MaxInt)(cmd, args)
		},
		Run: func(cmd *cobra.Command, args []string) {
			ctx := cmd.Context()
			a.each(ctx, args, func(operand string) error {
				return a.withEntry(ctx, operand, func(p fileops.Path) error { return r.Remove(ctx, p) })
			})
		},
	}
	addRecursiveFlag(cmd, &r.Recursive, "remove directories and all that they hold")
	cmd.Flags().BoolVarP(&r.Force, "force", "f", false, "ignore operands that do not exist")
	return cmd
}
