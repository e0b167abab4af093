package integration

// This file generates the trees that cp is compared on, and builds and reads them on this machine and on a server.

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/nfsrdma/nfsrdma/nfs"
)

// A treeFile is all that is compared of one name.
type treeFile struct {
	Mode     fs.FileMode
	UID, GID int
	// Atime and Mtime are in nanoseconds. Both are zero if the file was modified during the test.
	Atime, Mtime int64
	// Data is the content of a file or the text of a symbolic link.
	Data string
	// SameAs is the first name of the file, if this is a further hard link.
	SameAs string
}

func (f treeFile) String() string {
	return fmt.Sprintf("%v %d:%d times %d %d %q %s", f.Mode, f.UID, f.GID, f.Atime, f.Mtime, f.Data, f.SameAs)
}

func (f treeFile) isLink() bool { return f.Mode.Type() == fs.ModeSymlink }

// A tree holds files by their paths.
type tree map[string]treeFile

func (t tree) names() []string { return slices.Sorted(maps.Keys(t)) }

// A cpCase is one command line, its user, and the files that it finds below "src" and "dst".
type cpCase struct {
	flags    string
	operands []string
	umask    int
	user     *syscall.Credential // It is nil for the user who runs the test.
	src, dst tree
}

func (c *cpCase) has(flags string) bool { return strings.ContainsAny(c.flags, flags) }

// The user other than root is in two of the three groups, and another user owns some of the files.
var (
	plainUser = syscall.Credential{Uid: 1000, Gid: 1000, Groups: []uint32{1001}}
	treeUIDs  = []int{1000, 1000, 1000, 1002}
	treeGIDs  = []int{1000, 1001, 1002}
)

// treeNames are few, so that sources meet existing targets. One is not ASCII, and one is not UTF-8.
var treeNames = []string{"a", "b", "é", "\xff"}

// Some existing targets have a companion, whose name is theirs with one of these endings.
const (
	hardLinkEnding = ".hard"     // Another name of a file.
	referentEnding = ".referent" // Where a symbolic link leads.
)

type treeGenerator struct{ *rand.Rand }

func oneOf[T any](g treeGenerator, choices ...T) T { return choices[g.IntN(len(choices))] }

func (g treeGenerator) oneIn(n int) bool { return g.IntN(n) == 0 }

func generateCpCase(seed uint64) *cpCase {
	g := treeGenerator{rand.New(rand.NewPCG(seed, 0))}
	c := &cpCase{
		flags: oneOf(g, "", "p", "r", "r", "rp", "a", "a") + oneOf(g, "", "", "", "n", "f", "f"),
		umask: oneOf(g, 0o022, 0o022, 0o002, 0o027, 0o077, 0),
		src:   tree{}, dst: tree{"dst": g.file(fs.ModeDir, 0o777)},
	}
	if g.oneIn(2) && os.Getuid() == 0 {
		c.user = &plainUser
	}
	g.addSources(c.src, "src", 2)
	g.addTargets(c.dst, "dst/src", 2)
	for dir, files := range map[string]tree{"src": c.src, "dst/src": c.dst} {
		f := files[dir]
		f.Mode |= 0o111 // On a server, MOUNT would lead an operand past a closed directory.
		files[dir] = f
	}
	several := []string{"src/a", "src/b", "src/é", "src/\xff", "dst/src"}
	one := []string{"src/" + oneOf(g, treeNames...), "dst/src/" + oneOf(g, treeNames...)}
	if c.operands = oneOf(g, several, several, one); c.has("ra") && !g.oneIn(4) {
		c.operands = oneOf(g, []string{"src", "dst"}, []string{"src", "dst/new"}, []string{"src/.", "dst/src"})
	}
	if c.has("a") {
		c.makeOrderIrrelevant()
	}
	return c
}

// makeOrderIrrelevant gives each source with several names, and the targets in its way, attributes under which it
// does not matter which name is copied first. GNU cp goes by inode numbers, which no seed decides.
func (c *cpCase) makeOrderIrrelevant() {
	linked := map[string]bool{}
	for _, f := range c.src {
		if first, isLink := c.src[f.SameAs]; isLink {
			first.UID, first.GID = ownIDs()
			c.src[f.SameAs], linked[f.SameAs] = first, true
		}
	}
	for name, f := range c.dst {
		if linked[c.sourceOf(name)] && !f.Mode.IsDir() {
			f.Mode = 0o666
			f.UID, f.GID = ownIDs()
			c.dst[name] = f
		}
	}
}

// ownIDs returns an owner and a group that every user of a case may give to a file.
func ownIDs() (uid, gid int) {
	if os.Getuid() == 0 {
		return int(plainUser.Uid), int(plainUser.Gid)
	}
	return os.Getuid(), os.Getgid()
}

// file returns a file with one of perms, and any special bits.
func (g treeGenerator) file(kind fs.FileMode, perms ...fs.FileMode) treeFile {
	f := treeFile{
		Mode: kind | oneOf(g, perms...), UID: oneOf(g, treeUIDs...), GID: oneOf(g, treeGIDs...),
		Mtime: 1e18 + g.Int64N(1e17),
		Atime: 4e18 + g.Int64N(1e17), // Under relatime, reading leaves an access time in the future alone.
	}
	if os.Getuid() != 0 {
		f.UID, f.GID = ownIDs()
	}
	for _, bit := range []fs.FileMode{fs.ModeSetuid, fs.ModeSetgid, fs.ModeSticky} {
		if g.oneIn(3) && kind != fs.ModeSymlink {
			f.Mode |= bit
		}
	}
	return f
}

func (g treeGenerator) directory() treeFile {
	return g.file(fs.ModeDir, 0o755, 0o755, 0o775, 0o777, 0o777, 0o750, 0o700, 0o555)
}

func (g treeGenerator) regular() treeFile {
	f := g.file(0, 0o644, 0o666, 0o664, 0o755, 0o777, 0o600, 0o444, 0o555)
	f.Data = oneOf(g, "", fmt.Sprint(g.Uint32()), fmt.Sprint(g.Uint64()))
	return f
}

func (g treeGenerator) link(text string) treeFile {
	f := g.file(fs.ModeSymlink, 0o777)
	f.Data = text
	return f
}

// addSources goes through the names in their sorted order, so that a hard link comes after its first name.
func (g treeGenerator) addSources(t tree, dir string, depth int) {
	t[dir] = g.directory()
	for _, base := range treeNames {
		name := dir + "/" + base
		switch other, kind := oneOf(g, t.names()...), g.IntN(16); {
		case kind < 4 && depth > 0:
			g.addSources(t, name, depth-1)
		case kind < 6:
			t[name] = g.link(oneOf(g, treeNames...))
		case kind < 10 && !t[other].Mode.IsDir() && t[other].SameAs == "":
			t[name] = treeFile{SameAs: other}
		case kind == 15 && depth == 0 && g.oneIn(2): // Deep down, where only -r goes, since reading it would block.
			t[name] = g.file(fs.ModeNamedPipe, 0o644)
		default:
			t[name] = g.regular()
		}
		if t[t[name].SameAs].Mode.Type() == fs.ModeNamedPipe {
			t[name] = g.regular()
		}
	}
}

func (g treeGenerator) addTargets(t tree, dir string, depth int) {
	t[dir] = g.directory()
	for _, base := range treeNames {
		switch name, kind := dir+"/"+base, g.IntN(12); {
		case kind < 2 && depth > 0:
			g.addTargets(t, name, depth-1)
		case kind == 2:
			if t[name] = g.link(base + referentEnding); g.oneIn(2) {
				t[name+referentEnding] = g.regular()
			}
		case kind < 7:
			if t[name] = g.regular(); g.oneIn(4) {
				t[name+hardLinkEnding] = treeFile{SameAs: name}
			}
		}
	}
}

// A treeStore is a place for trees. Its exported methods are those of [nfs.Client].
type treeStore interface {
	Mkdir(ctx context.Context, name string, perm fs.FileMode) error
	Mknod(ctx context.Context, name string, mode fs.FileMode, major, minor uint32) error
	WriteFile(ctx context.Context, name string, data []byte, perm fs.FileMode) error
	Symlink(ctx context.Context, text, name string) error
	Link(ctx context.Context, oldName, newName string) error
	Lchown(ctx context.Context, name string, uid, gid int) error
	Chmod(ctx context.Context, name string, mode fs.FileMode) error
	ReadDir(ctx context.Context, name string) ([]fs.DirEntry, error)
	ReadFile(ctx context.Context, name string) ([]byte, error)
	Readlink(ctx context.Context, name string) (string, error)

	// setTimes and attributes do not follow a symbolic link.
	setTimes(ctx context.Context, name string, atime, mtime time.Time) error
	attributes(ctx context.Context, name string) (nfs.Attr, error)
}

// build makes files below the directory top.
func build(t *testing.T, store treeStore, top string, files tree) {
	t.Helper()
	ctx, names := t.Context(), files.names()
	for _, name := range names {
		var err error
		switch f, at := files[name], top+"/"+name; {
		case f.SameAs != "":
			err = store.Link(ctx, top+"/"+f.SameAs, at)
		case f.Mode.IsDir():
			err = store.Mkdir(ctx, at, 0o700)
		case f.isLink():
			err = store.Symlink(ctx, f.Data, at)
		case f.Mode.IsRegular():
			err = store.WriteFile(ctx, at, []byte(f.Data), 0o600)
		default:
			err = store.Mknod(ctx, at, f.Mode, 0, 0)
		}
		require.NoError(t, err)
	}
	for _, name := range names {
		if f, at := files[name], top+"/"+name; f.SameAs == "" {
			require.NoError(t, store.Lchown(ctx, at, f.UID, f.GID))
			require.NoError(t, store.setTimes(ctx, at, time.Unix(0, f.Atime), time.Unix(0, f.Mtime)))
			if !f.isLink() {
				require.NoError(t, store.Chmod(ctx, at, f.Mode))
			}
		}
	}
}

// readTargets returns "dst" and all that it holds, from below the directory top.
func readTargets(t *testing.T, store treeStore, top string) tree {
	t.Helper()
	ctx, files, firstNames := t.Context(), tree{}, map[uint64]string{}
	var read func(name string)
	read = func(name string) {
		at := top + "/" + name
		attr, err := store.attributes(ctx, at)
		require.NoError(t, err)
		f := treeFile{Mode: attr.Mode, UID: int(attr.UID), GID: int(attr.GID), SameAs: firstNames[attr.FileID]}
		if time.Since(attr.Mtime) > 24*time.Hour {
			f.Atime, f.Mtime = attr.Atime.UnixNano(), attr.Mtime.UnixNano()
		}
		if f.SameAs == "" {
			firstNames[attr.FileID] = name
		}
		var data []byte
		var entries []fs.DirEntry
		switch f.Mode.Type() {
		case fs.ModeDir:
			entries, err = store.ReadDir(ctx, at)
		case fs.ModeSymlink:
			f.Data, err = store.Readlink(ctx, at)
		case 0:
			data, err = store.ReadFile(ctx, at)
			f.Data = string(data)
		}
		require.NoError(t, err)
		files[name] = f
		for _, entry := range entries {
			read(name + "/" + entry.Name())
		}
	}
	read("dst")
	return files
}

type serverStore struct{ *nfs.Client }

func (s serverStore) setTimes(ctx context.Context, name string, atime, mtime time.Time) error {
	dir, err := s.Open(ctx, path.Dir(name))
	if err != nil {
		return err
	}
	defer dir.Close()
	node, err := s.Handles().Lookup(ctx, nfs.Name{Dir: dir.Handle(), Base: path.Base(name)})
	if err != nil {
		return err
	}
	return s.Handles().Setattr(ctx, node.Handle, nfs.Change{Atime: atime, Mtime: mtime})
}

func (s serverStore) attributes(ctx context.Context, name string) (nfs.Attr, error) {
	info, err := s.Lstat(ctx, name)
	if err != nil {
		return nfs.Attr{}, err
	}
	return *info.Sys().(*nfs.Attr), nil
}

type localStore struct{}

func (localStore) Mkdir(_ context.Context, name string, perm fs.FileMode) error {
	return os.Mkdir(name, perm)
}

func (localStore) Mknod(_ context.Context, name string, _ fs.FileMode, _, _ uint32) error {
	return unix.Mkfifo(name, 0o600)
}

func (localStore) WriteFile(_ context.Context, name string, data []byte, perm fs.FileMode) error {
	return os.WriteFile(name, data, perm)
}

func (localStore) Symlink(_ context.Context, text, name string) error { return os.Symlink(text, name) }

func (localStore) Link(_ context.Context, oldName, newName string) error {
	return os.Link(oldName, newName)
}

func (localStore) Lchown(_ context.Context, name string, uid, gid int) error {
	return os.Lchown(name, uid, gid)
}

func (localStore) Chmod(_ context.Context, name string, mode fs.FileMode) error {
	return os.Chmod(name, mode)
}

func (localStore) ReadDir(_ context.Context, name string) ([]fs.DirEntry, error) {
	return os.ReadDir(name)
}

func (localStore) ReadFile(_ context.Context, name string) ([]byte, error) { return os.ReadFile(name) }

func (localStore) Readlink(_ context.Context, name string) (string, error) { return os.Readlink(name) }

func (localStore) setTimes(_ context.Context, name string, atime, mtime time.Time) error {
	times := []unix.Timespec{unix.NsecToTimespec(atime.UnixNano()), unix.NsecToTimespec(mtime.UnixNano())}
	return unix.UtimesNanoAt(unix.AT_FDCWD, name, times, unix.AT_SYMLINK_NOFOLLOW)
}

func (localStore) attributes(_ context.Context, name string) (nfs.Attr, error) {
	var st unix.Stat_t
	info, err := os.Lstat(name)
	if err = errors.Join(err, unix.Lstat(name, &st)); err != nil {
		return nfs.Attr{}, err
	}
	return nfs.Attr{
		Mode: info.Mode(), UID: st.Uid, GID: st.Gid, FileID: st.Ino,
		Atime: time.Unix(st.Atim.Unix()), Mtime: info.ModTime(),
	}, nil
}
