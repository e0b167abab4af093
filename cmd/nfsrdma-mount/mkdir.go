package main

import (
	"context"
	"errors"
	"io/fs"
	"math"
	"path"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/nfsrdma/nfsrdma"
)

func (a *app) mkdirCommand() *cobra.Command {
	var parents bool
	cmd := &cobra.Command{
		Use:   "mkdir SERVER:/PATH...",
		Short: "Make directories",
		Args:  operands(1, math.MaxInt),
		Run: func(cmd *cobra.Command, args []string) {
			a.each(cmd.Context(), args, func(operand string) error {
				source, err := nfsrdma.ParseSource(operand)
				if err != nil {
					return err
				}
				source.Path = path.Clean(source.Path) // A trailing slash would lead through a dangling link.
				err = a.mkdir(cmd.Context(), source, fs.ModePerm&^umask(), parents)
				if _, inMounting := errors.AsType[*nfsrdma.Error](err); err == nil || inMounting {
					return err
				}
				return cannot("create directory", operand, err)
			})
		},
	}
	cmd.Flags().BoolVarP(&parents, "parents", "p", false, "make missing parents too, and accept a directory that exists")
	return cmd
}

// mkdir goes up by the names in the source. Client.MkdirAll would get the path with its links already followed, and so
// would make the directory that a dangling link names.
func (a *app) mkdir(ctx context.Context, dir nfsrdma.Source, perm fs.FileMode, parents bool) error {
	return a.withRemote(ctx, dir.String(), func(remote remoteOperand) error {
		err := remote.client.Mkdir(ctx, remote.name, perm)
		if parent := dir; parents && errors.Is(err, syscall.ENOENT) && dir.Path != "/" {
			parent.Path = path.Dir(dir.Path)
			if err = a.mkdir(ctx, parent, perm|0o300, true); err == nil { // The owner must be able to fill a parent.
				err = remote.client.Mkdir(ctx, remote.name, perm)
			}
		}
		if parents && err != nil {
			if _, isDir := remote.directory(ctx); isDir {
				return nil
			}
		}
		return err
	})
}
