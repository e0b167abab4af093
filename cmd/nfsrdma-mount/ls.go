package main

import (
	"context"
	"fmt"
	"io/fs"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/nfsrdma/nfsrdma/cmd/nfsrdma-mount/internal/display"
	"github.com/nfsrdma/nfsrdma/nfs"
)

// A lister is one run of ls.
type lister struct {
	*app
	long, all, human bool
	// files holds the operands that are not directories. They come first, as in ls(1).
	files       []entry
	directories []listing
}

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
			return l.print(len(args) > 1)
		},
	}
	cmd.Flags().BoolVarP(&l.long, "long", "l", false, "show mode, links, owner, size and time")
	cmd.Flags().BoolVarP(&l.all, "all", "a", false, "show names that start with a dot")
	cmd.Flags().BoolVarP(&l.human, "human-readable", "h", false, "with -l, show sizes such as 1.5K and 234M")
	cmd.Flags().Bool("help", false, "help for ls") // Cobra would otherwise add it with -h.
	a.addJSONFlag(cmd)
	return cmd
}

func (l *lister) collect(ctx context.Context, remote remoteOperand, operand string) error {
	client, name := remote.client, remote.name
	info, err := client.Lstat(ctx, name)
	if err != nil {
		return cannot("access", operand, err)
	}
	if info.Mode().Type() == fs.ModeSymlink && !l.long {
		if end, err := remote.follow(); err == nil {
			if endInfo, err := end.client.Stat(ctx, end.name); err == nil && endInfo.IsDir() {
				client, name, info = end.client, end.name, endInfo
			}
		}
	}
	if !info.IsDir() {
		l.files = append(l.files, l.describe(ctx, client, name, entry{Name: operand}, info))
		return nil
	}
	entries, err := l.readDir(ctx, client, name, operand, info)
	if err != nil {
		return cannot("read directory", operand, err)
	}
	l.directories = append(l.directories, listing{operand, entries})
	return nil
}

func (l *lister) readDir(ctx context.Context, c *nfs.Client, dir, operand string, self fs.FileInfo) ([]entry, error) {
	found, err := c.ReadDir(ctx, dir)
	if err != nil {
		return nil, err
	}
	var entries []entry
	add := func(name string, info fs.FileInfo) {
		entries = append(entries, l.describe(ctx, c, dir+"/"+name, entry{Directory: operand, Name: name}, info))
	}
	if l.all {
		parent, err := c.Stat(ctx, dir+"/..")
		if err != nil {
			return nil, err
		}
		add(".", self)
		add("..", parent)
	}
	for _, e := range found {
		if !l.all && strings.HasPrefix(e.Name(), ".") {
			continue
		}
		if !l.long && !l.json {
			entries = append(entries, entry{Name: e.Name()})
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

func (l *lister) print(headings bool) error {
	if l.json {
		all := append([]entry{}, l.files...)
		for _, dir := range l.directories {
			all = append(all, dir.entries...)
		}
		return l.printJSON(all)
	}
	l.printEntries(l.files)
	for i, dir := range l.directories {
		if i > 0 || len(l.files) > 0 {
			l.printLine("")
		}
		if headings {
			l.printLine("%s:", dir.operand)
		}
		l.printEntries(dir.entries)
	}
	return nil
}

func (l *lister) printEntries(entries []entry) {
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
