//go:build linux

package likeos

import (
	"io/fs"
	"os"
	"strings"
	"syscall"
	"time"

	"pgregory.net/rapid"

	"github.com/nfsrdma/nfsrdma/integration/internal/fixture"
)

// A generator draws the steps of a history.
type generator struct {
	t        *rapid.T
	user     user
	chrooted bool
}

// pick draws evenly. Rapid's own generators favour the first few values.
func pick[T any](g *generator, values ...T) T {
	return values[rapid.Custom(func(t *rapid.T) int {
		n := 0
		for range 8 {
			if n *= 2; rapid.Bool().Draw(t, "") {
				n++
			}
		}
		return n % len(values)
	}).Draw(g.t, "choice")]
}

// name draws from few names, so that steps meet each other's files.
func (g *generator) name() string {
	if pick(g, 0, 1, 2, 3, 4, 5) < 5 {
		return pick(g, "f", "d", "l", "n", "m")
	}
	return pick(g, ".", ".", "..", "..", "...", " ", "-é\n*", "\xff\xfe", "nul\x00",
		strings.Repeat("x", 255), strings.Repeat("x", 256))
}

func (g *generator) path() string {
	path := pick(g, "", "", "", "", "d/", "d/", "l/", "./", "/", "d/../") + g.name()
	for range pick(g, 0, 0, 0, 0, 0, 1, 1, 2) {
		path += pick(g, "/", "/", "//") + g.name()
	}
	path = pick(g, path, path, path, path, path, path, path, pick(g, path+"/", path+"/", path+"//", path+"/.", "", "/"))
	if !g.chrooted { // Nothing else keeps the local side in its directory.
		return strings.TrimLeft(strings.ReplaceAll(path, "..", "__"), "/")
	}
	return path
}

// mode draws a mode. It leaves out the set-ID bits, which each server clears and inherits by rules of its own.
func (g *generator) mode() fs.FileMode {
	return pick[fs.FileMode](g, 0o755, 0o755, 0o700, 0o777|fs.ModeSticky, 0o644, 0o500, 0o444, 0o300, 0o200, 0)
}

func (g *generator) flag() int {
	flag := pick(g, os.O_RDWR, os.O_RDWR, os.O_RDONLY, os.O_WRONLY) | pick(g, os.O_CREATE, 0)
	for _, more := range []int{os.O_EXCL, os.O_TRUNC, os.O_APPEND, os.O_SYNC} {
		flag |= pick(g, 0, 0, 0, more)
	}
	flag |= pick(g, 0, 0, 0, 0, 0, syscall.O_NOFOLLOW, syscall.O_DSYNC)
	// O_DIRECTORY is never combined with O_CREATE, because versions of Linux differ on what that pair does.
	if flag&os.O_CREATE == 0 {
		flag |= pick(g, 0, 0, 0, 0, syscall.O_DIRECTORY)
	}
	return flag
}

func (g *generator) owner() (uid, gid int) {
	return pick(g, -1, g.user.uid, 54321), pick(g, -1, g.user.gid, 54322)
}

func (g *generator) size() int {
	return pick(g, 1, 0, 3, 100, transferSize-1, transferSize, transferSize+1, 3*transferSize+2)
}

func (g *generator) offset() int64 { return int64(pick(g, g.size(), g.size(), g.size(), -1)) }

func (g *generator) data() []byte { return fixture.Data(pick(g, 1, 2, 3, 4), g.size()) }

// time draws a time. It leaves out those before 1970 and after 2106, which NFSv3 cannot carry.
func (g *generator) time() time.Time {
	return pick(g, time.Time{}, time.Unix(1, 0), time.Unix(123_456_789, 987_654_321))
}
