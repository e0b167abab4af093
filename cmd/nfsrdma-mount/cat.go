package main

import (
	"context"
	"math"

	"github.com/spf13/cobra"
)

func (a *app) catCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "cat SERVER:/PATH...",
		Short: "Write files to standard output",
		Args:  operands(1, math.MaxInt),
		Run: func(cmd *cobra.Command, args []string) {
			a.each(cmd.Context(), args, func(operand string) error { return a.cat(cmd.Context(), operand) })
		},
	}
}

func (a *app) cat(ctx context.Context, operand string) error {
	return a.withRemote(ctx, operand, func(remote remoteOperand) error {
		end, err := remote.follow()
		if err != nil {
			return cannot("open", operand, err)
		}
		f, err := end.client.Open(ctx, end.name)
		if err != nil {
			return cannot("open", operand, err)
		}
		defer func() { _ = f.Close() }()
		if _, err := f.WriteTo(a.stdout); err != nil {
			return cannot("read", operand, err)
		}
		return nil
	})
}
