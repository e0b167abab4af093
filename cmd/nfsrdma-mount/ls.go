package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/nfsrdma/nfsrdma/cmd/nfsrdma-mount/internal/display"
	"github.com/nfsrdma/nfsrdma/nfs"
)

// A lister is one run of ls.
type lister struct {
	*app
	long, all, human, recursive, itself bool
	// files holds the operands that are not directories. They come first, as in ls(1).
	files       []entry
	directories []listing
	// headings says that each directory is named above its entries, and printed that one has been printed.
	headings, printed bool
	// reported collects what --json prints at the end.
	reported []entry
}

// maxListDepth stops -R on a server that makes up directories without end.
const maxListDepth = 256

type listing struct {
	operand string
	entries []entry
}

// An entry is one file, as --json prints it.
type entry struct {
	Directory string    `json:"directory,omitempty"`
	Name      string    `json:"name"`
	Type      string    `json:"type"`
	Mode      string    `json:"mode"`
	Links     uint32    `json:"links"`
	UID       uint32    `json:"uid"`
	GID       uint32    `json:"gid"`
	Size      int64     `json:"size"`
	Modified  time.Time `json:"modified"`
	Target    string    `json:"target,omitempty"`
}

// nearestRFC3339 returns the nearest time whose year has four digits. Package json fails a whole listing for any other.
func nearestRFC3339(t time.Time) time.Time {
	switch year := t.Year(); {
	case year < 0:
		return time.Date(0, time.January, 1, 0, 0, 0, 0, time.UTC)
	case year > 9999:
		return time.Date(9999, time.December, 31, 23, 59, 59, 0, time.UTC)
	}
	return t
}

func (a *app) lsCommand() *cobra.Command {
	l := &lister{app: a}
	cmd := &cobra.Command{
		Use:   "ls SERVER:/PATH...",
		Short: "List files and directories",
		Args:  operands(1, math.MaxInt),
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx := cmd.Context()
			a.each(ctx, slices.Sorted(slices.Values(args)), func(operand string) error {
				return a.withRemote(ctx, operand, func(remote remoteOperand) error {
					return l.collect(ctx, remote, operand)
				})
			})
			if ctx.Err() != nil {
				return ctx.Err()
			}
			l.headings = len(args) > 1 || l.recursive
			return l.print(ctx)
		},
	}
	cmd.Flags().BoolVarP(&l.long, "long", "l", false, "show mode, links, owner, size and time")
	cmd.Flags().BoolVarP(&l.all, "all", "a", false, "show names that start with a dot")
	cmd.Flags().BoolVarP(&l.recursive, "recursive", "R", false, "list subdirectories too, but follow no links to them")
	cmd.Flags().BoolVarP(&l.itself, "directory", "d", false, "list a directory itself, not what it holds")
	addHumanFlag(cmd, &l.human, "with -l, show sizes such as 1.5K and 234M")
	a.addJSONFlag(cmd)
	return cmd
}

func (l *lister) collect(ctx context.Context, remote remoteOperand, operand string) error {
	client, name := remote.client, remote.name
	info, err := client.Lstat(ctx, name)
	if err != nil {
		return cannot("access", operand, err)
	}
	isDir := info.IsDir()
	if info.Mode().Type() == fs.ModeSymlink && !l.long && !l.itself {
		if end, ok := remote.directory(ctx); ok {
			client, name, isDir = end.client, end.name, true
		}
	}
	if !isDir || l.itself {
		l.files = append(l.files, l.describe(ctx, client, name, entry{Name: operand}, info))
		return nil
	}
	dir := listing{operand: operand}
	if !l.recursive { // A tree is read as it is printed.
		if dir.entries, err = l.readDir(ctx, client, name, operand); err != nil {
			return cannot("read directory", operand, err)
		}
	}
	l.directories = append(l.directories, dir)
	return nil
}

func (l *lister) readDir(ctx context.Context, c *nfs.Client, dir, operand string) ([]entry, error) {
	found, err := c.ReadDir(ctx, dir)
	if err != nil {
		return nil, err
	}
	var entries []entry
	add := func(name string, info fs.FileInfo) {
		entries = append(entries, l.describe(ctx, c, dir+"/"+name, entry{Directory: operand, Name: name}, info))
	}
	if l.all {
		for _, dots := range []string{".", ".."} {
			info, err := c.Stat(ctx, dir+"/"+dots)
			if err != nil {
				return nil, err
			}
			add(dots, info)
		}
	}
	for _, e := range found {
		if !l.all && strings.HasPrefix(e.Name(), ".") {
			continue
		}
		if !l.long && !l.json {
			entries = append(entries, entry{Name: e.Name(), Type: fileTypes[e.Type()].name})
		} else if info, err := e.Info(); err != nil {
			l.report(cannot("access", operand+"/"+e.Name(), err))
		} else {
			add(e.Name(), info)
		}
	}
	slices.SortStableFunc(entries, func(a, b entry) int { return strings.Compare(a.Name, b.Name) })
	return entries, nil
}

// describe fills in all of e but its names.
func (l *lister) describe(ctx context.Context, client *nfs.Client, name string, e entry, info fs.FileInfo) entry {
	e.Type, e.Mode = describeMode(info.Mode())
	e.Size, e.Modified = info.Size(), info.ModTime()
	if l.json {
		e.Modified = nearestRFC3339(e.Modified)
	}
	if attr, ok := info.Sys().(*nfs.Attr); ok {
		e.Links, e.UID, e.GID = attr.Nlink, attr.UID, attr.GID
	}
	if info.Mode().Type() == fs.ModeSymlink && (l.long || l.json) {
		var err error
		if e.Target, err = client.Readlink(ctx, name); err != nil && ctx.Err() == nil {
			l.report(cannot("read symbolic link", e.Name, err))
		}
	}
	return e
}

func (l *lister) print(ctx context.Context) error {
	l.printEntries(l.files)
	if len(l.files) > 0 && len(l.directories) > 0 && !l.json {
		l.printLine("")
	}
	for _, dir := range l.directories {
		if !l.recursive {
			l.printDirectory(dir)
			continue
		}
		err := l.withRemote(ctx, dir.operand, func(remote remoteOperand) error {
			top, err := remote.follow()
			if err != nil {
				return cannot("read directory", dir.operand, err)
			}
			return l.printTree(ctx, top, dir.operand, 0)
		})
		if ctx.Err() != nil {
			return ctx.Err()
		} else if err != nil {
			l.report(err)
		}
	}
	if l.json {
		return l.printJSON(append([]entry{}, l.reported...))
	}
	return nil
}

// printTree reads one directory at a time, because their order is fixed. It returns only an error that ends the tree.
func (l *lister) printTree(ctx context.Context, dir remoteFile, label string, depth int) error {
	entries, err := l.readDir(ctx, dir.client, dir.name, label)
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case depth > maxListDepth || errors.Is(err, syscall.ENAMETOOLONG):
		return fmt.Errorf("giving up at '%s': the tree is too deep", label)
	case err != nil:
		l.report(cannot("read directory", label, err))
		return nil
	}
	l.printDirectory(listing{label, entries})
	for _, e := range entries {
		if e.Type == fileTypes[fs.ModeDir].name && e.Name != "." && e.Name != ".." {
			sub := remoteFile{dir.client, dir.name + "/" + e.Name}
			if err := l.printTree(ctx, sub, strings.TrimRight(label, "/")+"/"+e.Name, depth+1); err != nil {
				return err
			}
		}
	}
	return nil
}

func (l *lister) printDirectory(dir listing) {
	if l.printed && !l.json {
		l.printLine("")
	}
	if l.headings && !l.json {
		l.printLine("%s:", dir.operand)
	}
	l.printEntries(dir.entries)
	l.printed = true
}

func (l *lister) printEntries(entries []entry) {
	if l.json {
		l.reported = append(l.reported, entries...)
		return
	}
	var lines []string
	if l.long {
		lines = longLines(entries, time.Now(), l.human)
	} else {
		lines = shortLines(entries, display.Width(l.stdout.to))
	}
	for _, line := range lines {
		l.printLine("%s", line)
	}
}

// recent is the age up to which ls(1) shows the time of day instead of the year.
const recent = 183 * 24 * time.Hour

var fileTypes = map[fs.FileMode]struct{ name, letter string }{
	0:                                 {"file", "-"},
	fs.ModeDir:                        {"directory", "d"},
	fs.ModeSymlink:                    {"symlink", "l"},
	fs.ModeNamedPipe:                  {"fifo", "p"},
	fs.ModeSocket:                     {"socket", "s"},
	fs.ModeDevice:                     {"block", "b"},
	fs.ModeDevice | fs.ModeCharDevice: {"character", "c"},
}

// describeMode returns the name of a file's type, and its mode as ls(1) writes it, which FileMode.String does not.
func describeMode(mode fs.FileMode) (typeName, letters string) {
	kind, ok := fileTypes[mode.Type()]
	if !ok {
		kind.name, kind.letter = "unknown", "?"
	}
	perm := []byte(mode.Perm().String()[1:])
	for i, bit := range []fs.FileMode{fs.ModeSetuid, fs.ModeSetgid, fs.ModeSticky} {
		switch execute := &perm[3*i+2]; {
		case mode&bit == 0:
		case *execute == 'x':
			*execute = "sst"[i]
		default:
			*execute = "SST"[i]
		}
	}
	return kind.name, kind.letter + string(perm)
}

// humanSize writes a size as GNU's ls -h does: in powers of 1024, rounded up, and with a decimal if it is under 10.
func humanSize(size int64) string {
	if size < 1024 {
		return strconv.FormatInt(size, 10)
	}
	n, unit, letters := uint64(size), uint64(1024), "KMGTPE"
	for n > 1023*unit && len(letters) > 1 {
		unit, letters = unit*1024, letters[1:]
	}
	if tenths := n/unit*10 + (n%unit*10+unit-1)/unit; tenths < 100 {
		return fmt.Sprintf("%d.%d%c", tenths/10, tenths%10, letters[0])
	}
	return fmt.Sprintf("%d%c", (n+unit-1)/unit, letters[0])
}

func longLines(entries []entry, now time.Time, human bool) []string {
	size := func(e entry) string {
		if human {
			return humanSize(e.Size)
		}
		return strconv.FormatInt(e.Size, 10)
	}
	var widths [4]int
	for _, e := range entries {
		for i, text := range []string{fmt.Sprint(e.Links), fmt.Sprint(e.UID), fmt.Sprint(e.GID), size(e)} {
			widths[i] = max(widths[i], len(text))
		}
	}
	lines := make([]string, len(entries))
	for i, e := range entries {
		layout := "Jan _2 15:04"
		if age := now.Sub(e.Modified); age > recent || age < -time.Hour {
			layout = "Jan _2  2006"
		}
		lines[i] = fmt.Sprintf("%s %*d %*d %*d %*s %s %s", e.Mode, widths[0], e.Links, widths[1], e.UID,
			widths[2], e.GID, widths[3], size(e), e.Modified.Format(layout), e.Name)
		if e.Target != "" {
			lines[i] += " -> " + e.Target
		}
	}
	return lines
}

// shortLines sets the names in as many columns as fit in width, and at least one.
func shortLines(entries []entry, width int) []string {
	const gap = 2
	names, longest := make([]string, len(entries)), 0
	for i, e := range entries {
		names[i] = display.Escape(e.Name)
		longest = max(longest, utf8.RuneCountInString(names[i]))
	}
	columns := max(1, (width+gap)/(longest+gap))
	lines := make([]string, (len(names)+columns-1)/columns)
	for i, name := range names {
		lines[i%len(lines)] += name
		if i+len(lines) < len(names) {
			lines[i%len(lines)] += strings.Repeat(" ", longest+gap-utf8.RuneCountInString(name))
		}
	}
	return lines
}
