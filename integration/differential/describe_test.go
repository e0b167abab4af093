//go:build guest

package differential

import (
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// The functions here put results into words that are the same on both sides if the clients agree. So they leave out
// inode numbers, the sizes of directories, and the exact value of a time that the server chose.

const hiddenPrefix = ".nfs"

var hiddenName = regexp.MustCompile(`\.nfs[0-9a-f]+`)

func hasHidden(names []string) bool { return slices.ContainsFunc(names, hiddenName.MatchString) }

var fileTypes = map[uint32]string{
	unix.S_IFREG: "file", unix.S_IFDIR: "directory", unix.S_IFLNK: "symlink", unix.S_IFIFO: "fifo",
	unix.S_IFSOCK: "socket", unix.S_IFCHR: "device",
}

func describeStat(st *unix.Stat_t) string {
	kind := st.Mode & unix.S_IFMT
	text := fmt.Sprintf("%s %o %d:%d links=%d", fileTypes[kind], st.Mode&^unix.S_IFMT, st.Uid, st.Gid, st.Nlink)
	switch kind {
	case unix.S_IFREG, unix.S_IFLNK:
		text += fmt.Sprintf(" size=%d", st.Size)
	case unix.S_IFCHR:
		text += fmt.Sprintf(" rdev=%#x", st.Rdev)
	}
	if time.Since(time.Unix(st.Mtim.Unix())).Abs() < 24*time.Hour {
		return text + " mtime=now"
	}
	return text + fmt.Sprintf(" mtime=%d.%09d", st.Mtim.Sec, st.Mtim.Nsec)
}

func describePath(name string) string {
	var st unix.Stat_t
	err := unix.Lstat(name, &st)
	return outcome(describeStat(&st), err)
}

func describeBytes(data []byte) string {
	if len(data) <= 40 {
		return strconv.Quote(string(data))
	}
	return fmt.Sprintf("%d bytes from %q to %q, CRC %08x", len(data), data[:4], data[len(data)-4:],
		crc32.ChecksumIEEE(data))
}

// describeFile gives all that the server's own file system holds for a name.
func describeFile(name string) string {
	text := describePath(name)
	switch kind, _, _ := strings.Cut(text, " "); kind {
	case "symlink":
		return text + " " + outcome(os.Readlink(name))
	case "file":
		text += " " + readAll(name)
	}
	for _, kind := range []string{"access", "default"} {
		if acl := readACL(name, kind); acl != "ENODATA" {
			text += " " + kind + "=" + acl
		}
	}
	return text
}

// list gives the sorted names in a directory, each after a letter for its type.
func list(dir string) string {
	entries, err := os.ReadDir(dir)
	var names []string
	for _, e := range entries {
		names = append(names, e.Type().String()[:1]+":"+hiddenName.ReplaceAllString(e.Name(), hiddenPrefix))
	}
	return outcome(fmt.Sprint(names), err)
}

// namesBelow gives the sorted paths of all files below a directory of the server's own file system.
func namesBelow(dir string) (names []string) {
	// A hidden name may go while it is being visited, so errors are expected.
	_ = fs.WalkDir(os.DirFS(dir), ".", func(name string, _ fs.DirEntry, _ error) error {
		names = append(names, name)
		return nil
	})
	return names[1:]
}
