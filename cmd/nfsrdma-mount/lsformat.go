package main

import (
	"fmt"
	"io/fs"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/nfsrdma/nfsrdma/cmd/nfsrdma-mount/internal/display"
)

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
