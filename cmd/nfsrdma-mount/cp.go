package main

import (
	"context"
	"fmt"
	"io/fs"
	"math"
	"sync"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/nfsrdma/nfsrdma/cmd/nfsrdma-mount/internal/copier"
)

// umask can be read only by setting it, so it is read once, before any file is made.
var umask = sync.OnceValue(func() fs.FileMode {
	mask := syscall.Umask(0o077)
	syscall.Umask(mask)
	return fs.FileMode(mask) & fs.ModePerm
})

func (a *app) cpCommand() *cobra.Command {
	c := copier.Copier{OnStart: a.progress.Start, OnBytes: a.progress.Add, OnError: a.report}
	var archive, verbose bool
	cmd := &cobra.Command{
		Use:   "cp SOURCE... TARGET",
		Short: "Copy files; either side may be SERVER:/PATH",
		Long: "Copy files as cp(1) does. Either side, or both, may be SERVER:/PATH or an nfs:// URL.\n" +
			"A file gets its name only once it is whole. Write ./a:b for a local name with a colon.",
		Args: operands(2, math.MaxInt),
		RunE: func(cmd *cobra.Command, args []string) error {
			if c.Jobs < 1 || c.Jobs > copier.MaxJobs {
				return usageError(cmd, fmt.Errorf("--jobs must be from 1 to %d, not %d", copier.MaxJobs, c.Jobs))
			}
			if archive {
				c.Recursive, c.Preserve, c.HardLinks = true, true, true
			}
			c.Umask = umask()
			if verbose {
				c.OnCopied = func(source, target string) { a.printLine("'%s' -> '%s'", source, target) }
			}
			return a.copy(cmd.Context(), &c, args[:len(args)-1], args[len(args)-1])
		},
	}
	flags := cmd.Flags()
	flags.BoolVarP(&c.Recursive, "recursive", "r", false, "copy directories, and links as links (also -R)")
	flags.BoolVarP(&c.Recursive, "Recursive", "R", false, "")
	flags.Lookup("Recursive").Hidden = true
	flags.BoolVarP(&c.Preserve, "preserve", "p", false, "keep modes, times and, where allowed, owners")
	flags.BoolVarP(&archive, "archive", "a", false, "like -rp, and keep hard links")
	flags.BoolVarP(&c.NoClobber, "no-clobber", "n", false, "leave existing files alone")
	flags.BoolVarP(&c.Force, "force", "f", false, "replace a file that cannot be opened for writing")
	flags.IntVarP(&c.Jobs, "jobs", "j", copier.DefaultJobs, "copy up to `N` files of a tree at a time")
	flags.BoolVarP(&verbose, "verbose", "v", false, "name each file as it is done")
	return cmd
}

func (a *app) copy(ctx context.Context, c *copier.Copier, sources []string, last string) error {
	return a.withPath(ctx, last, func(dst copier.Path) error {
		target, err := copier.NewTarget(ctx, dst, len(sources))
		if err != nil {
			return err
		}
		a.each(ctx, sources, func(source string) error {
			return a.withPath(ctx, source, func(src copier.Path) error {
				c.Copy(ctx, src, target)
				return nil
			})
		})
		return nil
	})
}
