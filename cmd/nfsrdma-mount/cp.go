package main

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"math"
	"sync"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/nfsrdma/nfsrdma/cmd/nfsrdma-mount/internal/display"
	"github.com/nfsrdma/nfsrdma/cmd/nfsrdma-mount/internal/fileops"
)

// umask can be read only by setting it, so it is read once, before any file is made.
var umask = sync.OnceValue(func() fs.FileMode {
	mask := syscall.Umask(0o077)
	syscall.Umask(mask)
	return fs.FileMode(mask) & fs.ModePerm
})

func (a *app) cpCommand() *cobra.Command {
	c := fileops.Copier{OnStart: a.progress.Start, OnBytes: a.progress.Add, OnError: a.report}
	var archive, verbose bool
	cmd := &cobra.Command{
		Use:   "cp SOURCE... TARGET",
		Short: "Copy files; either side may be SERVER:/PATH",
		Long: "Copy files as cp(1) does. Either side, or both, may be SERVER:/PATH or an nfs:// URL.\n" +
			"A file gets its name only once it is whole. Write ./a:b for a local name with a colon.\n" +
			"- is standard input or output.",
		Example: "  " + program + " cp -a data server:/export/\n" +
			"  " + program + " cp -au --verify data server:/export/    # finish an interrupted copy, and compare all of it\n" +
			"  tar -c data | " + program + " cp - server:/export/data.tar",
		Args: operands(2, math.MaxInt),
		RunE: func(cmd *cobra.Command, args []string) error {
			if c.Jobs < 1 || c.Jobs > fileops.MaxJobs {
				return usageError(cmd, fmt.Errorf("--jobs must be from 1 to %d, not %d", fileops.MaxJobs, c.Jobs))
			}
			if archive {
				c.Recursive, c.Preserve, c.HardLinks = true, true, true
			}
			c.Umask = umask()
			sources, target := args[:len(args)-1], args[len(args)-1]
			if verbose || c.DryRun {
				a.nameEachFile(&c, target)
			}
			began := time.Now()
			err := a.copy(cmd.Context(), &c, sources, target, cmd.InOrStdin())
			if c.Stopped() {
				err = nil // The unmount can only repeat the reason, for the files that were given up.
			}
			if err == nil && display.Width(a.stderr) > 0 {
				a.progress.End()
				a.writeLine(a.stderr, summary(&c, a.failures.Load(), time.Since(began)))
			}
			return err
		},
	}
	flags := cmd.Flags()
	addRecursiveFlag(cmd, &c.Recursive, "copy directories, and links as links")
	flags.BoolVarP(&c.Preserve, "preserve", "p", false, "keep modes, times and, where allowed, owners")
	flags.BoolVarP(&archive, "archive", "a", false, "like -rp, and keep hard links")
	flags.BoolVarP(&c.NoClobber, "no-clobber", "n", false, "leave existing files alone")
	flags.BoolVarP(&c.Update, "update", "u", false, "skip a file that has the size of its target and is no newer")
	flags.BoolVar(&c.Verify, "verify", false, "read back each file that is copied or skipped, and compare the bytes")
	flags.BoolVar(&c.DryRun, "dry-run", false, "say what would be done, and change nothing")
	flags.BoolVarP(&c.Force, "force", "f", false, "replace a file that cannot be opened for writing")
	flags.IntVarP(&c.Jobs, "jobs", "j", fileops.DefaultJobs, "copy up to `N` files of a tree at a time")
	flags.BoolVarP(&verbose, "verbose", "v", false, "name each file as it is done")
	return cmd
}

// nameEachFile has c print what it does, to standard error if the data goes to standard output.
func (a *app) nameEachFile(c *fileops.Copier, target string) {
	out, copied, removed := io.Writer(a.stdout), "", "removed"
	if target == fileops.StreamName {
		out = a.stderr
	}
	if c.DryRun {
		copied, removed = "would copy ", "would remove"
	}
	c.OnCopied = func(source, target string) { a.writeLine(out, fmt.Sprintf("%s'%s' -> '%s'", copied, source, target)) }
	c.OnRemoved = func(name string) { a.writeLine(out, fmt.Sprintf("%s '%s'", removed, name)) }
}

func (a *app) copy(ctx context.Context, c *fileops.Copier, sources []string, last string, stdin io.Reader) error {
	withOperand := func(operand string, stream fileops.Path, use func(fileops.Path) error) error {
		if operand == fileops.StreamName {
			return use(stream)
		}
		return a.withPath(ctx, operand, use)
	}
	return withOperand(last, fileops.Output(a.stdout), func(dst fileops.Path) error {
		target, err := fileops.NewTarget(ctx, dst, sources)
		if err != nil {
			return err
		}
		a.each(ctx, sources, func(source string) error {
			if c.Stopped() {
				return nil
			}
			return withOperand(source, fileops.Input(stdin, 0o666&^c.Umask), func(src fileops.Path) error {
				c.Copy(ctx, src, target)
				return nil
			})
		})
		return nil
	})
}

func summary(c *fileops.Copier, failures int64, took time.Duration) string {
	t, files := c.Totals(), "files"
	if t.Copied == 1 {
		files = "file"
	}
	if c.DryRun {
		return fmt.Sprintf("%d %s to copy (%v), %d skipped, %d failed", t.Copied, files, display.Size(t.Bytes), t.Skipped, failures)
	}
	return fmt.Sprintf("%d %s copied (%v), %d skipped, %d failed, in %v at %v/s", t.Copied, files, display.Size(t.Bytes),
		t.Skipped, failures, took.Round(time.Millisecond), display.Size(float64(t.Bytes)/took.Seconds()))
}
