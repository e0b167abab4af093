package main

import (
	"math"

	"github.com/spf13/cobra"

	"github.com/nfsrdma/nfsrdma/cmd/nfsrdma-mount/internal/fileops"
)

func (a *app) mvCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "mv SERVER:/SOURCE... SERVER:/TARGET",
		Short: "Rename files within one export",
		Long: "Rename SOURCE to TARGET, or move each SOURCE into the directory TARGET, as mv(1) does, but without asking.\n" +
			"It never copies: between exports, or to or from this machine, use 'cp -a' and then 'rm'.",
		Args: operands(2, math.MaxInt),
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx, sources := cmd.Context(), args[:len(args)-1]
			return a.withEntry(ctx, args[len(sources)], func(target fileops.Path) error {
				m, err := fileops.NewMover(ctx, target, len(sources))
				if err != nil {
					return err
				}
				a.each(ctx, sources, func(source string) error {
					return a.withEntry(ctx, source, func(p fileops.Path) error { return m.Move(ctx, p) })
				})
				return nil
			})
		},
	}
}
