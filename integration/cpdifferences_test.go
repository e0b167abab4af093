package integration

// This file compares the results of the command's cp and of GNU's, and holds the differences that are meant.

import (
	"cmp"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

const specialBits = fs.ModeSetuid | fs.ModeSetgid | fs.ModeSticky

// A cpComparison holds the results of one case. want starts as GNU's, and the known differences adjust it.
type cpComparison struct {
	*cpCase
	before    tree
	want, got cpResult
	// gnuKeepsBits says that GNU cp -p leaves the special bits of a target if the source has none.
	gnuKeepsBits bool
}

// cpDifferences are all the ways in which the command may differ from GNU cp. docs/command.md has the same table.
var cpDifferences = []struct {
	what, why string
	// adjust changes what is wanted of one name. It is nil for a difference that no generated tree shows.
	adjust func(c *cpComparison, name string)
}{
	{
		"Below the target of `-r`, a file replaces a symbolic link of its name",
		"A link from an earlier copy must not lead a write outside the target",
		(*cpComparison).replaceLink,
	},
	{
		"A file is replaced only if its directory allows that, and the directory's time changes",
		"It is written beside its target and then renamed, so that the target is never partial",
		(*cpComparison).replaceByRename,
	},
	{"Other hard links to a replaced file keep the old data", "The same rename", (*cpComparison).keepOtherLinks},
	{
		"A replaced file keeps its owner and group only if the user may give them", "The same rename",
		(*cpComparison).changeOwner,
	},
	{
		"A replaced file loses its own setuid and setgid bits even if root copies, and with `-p` its sticky bit too",
		"New content should not get the rights of the old unasked",
		(*cpComparison).dropOldSpecialBits,
	},
	{
		"With `-p`, a directory always keeps its setuid, setgid and sticky bits if the source brings none",
		"GNU cp does that only on a file system with ACLs",
		(*cpComparison).keepDirectoryBits,
	},
	{
		"Below a setgid directory of a group that the user is not in, the bit and the group can pass to other files",
		"Each chmod by that user clears the bit, and the two programs call it at different times",
		(*cpComparison).inheritForeignGroup,
	},
	{
		"`-a` keeps hard links only within each operand", "Each operand is mounted and copied on its own",
		(*cpComparison).separateOperands,
	},
	{
		"`-a` can differ in which name of a file with several it copies and which it links, and so in what an " +
			"existing target or a setgid directory does to that file",
		"It takes names in the order of their bytes, and GNU cp in that of their inodes", nil,
	},
	{
		"`-r` reports devices, FIFOs and sockets as errors, and leaves them out",
		"A server must not be able to plant a device on this machine",
		(*cpComparison).omitSpecialFile,
	},
	{
		"`-r` fails on an illegal name in a listing, copies a repeated one once, and gives up on a tree that is " +
			"deeper than 256 directories or than the longest path of its source",
		"A server could otherwise write outside the target, or without end", nil,
	},
	{
		"On this machine, `-p` makes a time before 1677 or after 2262 the nearest one in that range",
		"Go's package `os` can set no others", nil,
	},
	{
		"In version 3, `-p` makes a time before 1970 or after 2106 the nearest one in that range",
		"NFSv3 has no others", nil,
	},
	{
		"In version 3, an operand on a server can lie behind a directory that the user may not search",
		"[MOUNT opens it](options.md#paths-on-the-server), as it would for a mount", nil,
	},
	{
		"`-p` and `-a` keep no ACLs or extended attributes",
		"NFSv3 itself has no calls for them, and `cp` does the same in every version", nil,
	},
	{
		"`-u` also copies a file of another size that is no newer",
		"A target that another program left partial is newer than its source", nil,
	},
	{
		"`-au` links a missing name only to a target that has the size and the time of its source",
		"A newer target may hold other data", nil,
	},
}

func TestManualListsTheSameDifferencesFromGNUCp(t *testing.T) {
	_, section, _ := strings.Cut(repositoryText(t, "docs/command.md"), "| Difference | Reason |\n")
	section, _, _ = strings.Cut(section, "\n\n")
	var rows []string
	for _, known := range cpDifferences {
		rows = append(rows, known.what+" | "+known.why)
	}
	assert.Equal(t, rows, captured(regexp.MustCompile(`(?m)^\| (.*) \|$`), section))
}

// problems describes the differences that are not known, or returns "".
func (c *cpComparison) problems() string {
	all := maps.Clone(c.want.files)
	maps.Copy(all, c.got.files)
	for _, known := range cpDifferences {
		for _, name := range all.names() {
			if known.adjust != nil {
				known.adjust(c, name)
			}
		}
	}
	var report strings.Builder
	if c.want.failed != c.got.failed && !c.has("n") { // Releases of GNU cp differ on the status of -n.
		fmt.Fprintf(&report, "failure: want %t, got %t\n", c.want.failed, c.got.failed)
	}
	for _, name := range all.names() {
		if want, got := c.want.files[name], c.got.files[name]; want != got {
			fmt.Fprintf(&report, "%q\n  source %v\n  parent %v\n  before %v\n  want   %v\n  got    %v\n",
				name, c.src[c.sourceOf(name)], c.before[path.Dir(name)], c.before[name], want, got)
		}
	}
	return report.String()
}

// sourceOf returns the first name of the file that would be copied to name.
func (c *cpCase) sourceOf(name string) string {
	from, target := c.operands[0], c.operands[len(c.operands)-1]
	if c.dst[target].Mode.IsDir() && from != "src/." {
		from = path.Dir(from)
	}
	source := path.Join(from, strings.TrimPrefix(name, target))
	return cmp.Or(c.src[source].SameAs, source)
}

func (c *cpComparison) replaceLink(name string) {
	if c.has("ra") && c.before[name].isLink() && c.got.files[name].Mode.IsRegular() {
		c.accept(name)
		c.wantUnchanged(name + referentEnding)
		c.acceptNewTime(path.Dir(name))
		c.acceptHardLinks(name)
	}
}

func (c *cpComparison) replaceByRename(name string) {
	if !c.overwritten(name) {
		return
	}
	c.acceptNewTime(path.Dir(name))
	if !c.mayReplace(name) {
		c.wantUnchanged(name)
		c.want.failed = true
		c.acceptHardLinks(name)
	}
}

func (c *cpComparison) keepOtherLinks(name string) {
	if first, isLink := strings.CutSuffix(name, hardLinkEnding); isLink {
		f := c.before[name]
		if c.got.files[first] != c.before[first] {
			f.SameAs = ""
		}
		c.want.files[name] = f
	}
}

func (c *cpComparison) changeOwner(name string) {
	old, f := c.before[name], c.want.files[name]
	switch {
	case c.user == nil || !c.overwritten(name):
	case old.UID != int(c.user.Uid) && c.has("pa"): // GNU cp fails to set the attributes of another user's file.
		c.accept(name)
		c.acceptHardLinks(name)
	case old.UID != int(c.user.Uid) || !c.inGroup(old.GID):
		f.UID, f.GID = int(c.user.Uid), c.got.files[name].GID
		c.want.files[name] = f
	}
}

func (c *cpComparison) dropOldSpecialBits(name string) {
	f := c.want.files[name]
	switch {
	case !c.overwritten(name):
		return
	case !c.has("pa"):
		f.Mode &^= fs.ModeSetuid | fs.ModeSetgid
	case c.got.files[name].Mode&specialBits == 0 && c.bringsNoSpecialBits(name):
		f.Mode &^= specialBits
	}
	c.want.files[name] = f
}

func (c *cpComparison) keepDirectoryBits(name string) {
	if f := c.want.files[name]; !c.gnuKeepsBits && f.Mode.IsDir() && c.has("pa") && c.bringsNoSpecialBits(name) {
		f.Mode |= c.got.files[name].Mode & specialBits
		c.want.files[name] = f
	}
}

func (c *cpComparison) inheritForeignGroup(name string) {
	if c.user == nil || !c.inheritsForeignGroup(name) {
		return
	}
	f, got := c.want.files[name], c.got.files[name]
	if f.GID != got.GID && (!c.inGroup(f.GID) || !c.inGroup(got.GID)) {
		f.GID, f.Mode = got.GID, f.Mode&^specialBits|got.Mode&specialBits
	} else if f.Mode.IsDir() {
		f.Mode = f.Mode&^fs.ModeSetgid | got.Mode&fs.ModeSetgid
	}
	c.want.files[name] = f
}

func (c *cpComparison) separateOperands(name string) {
	if f := c.want.files[name]; len(c.operands) > 2 && f.SameAs != "" && operandOf(f.SameAs) != operandOf(name) {
		f.SameAs = c.got.files[name].SameAs
		c.want.files[name] = f
	}
}

func (c *cpComparison) omitSpecialFile(name string) {
	if c.want.files[name].Mode.Type() == fs.ModeNamedPipe {
		c.wantUnchanged(name)
		c.want.failed = true
		c.acceptHardLinks(name)
	}
}

// accept takes the command's result for a name, and its status, which that name may have decided.
func (c *cpComparison) accept(name string) {
	c.want.files[name], c.want.failed = c.got.files[name], c.got.failed
}

// acceptHardLinks takes the command's word on which copies of the source of name are one file.
func (c *cpComparison) acceptHardLinks(name string) {
	for other, f := range c.want.files {
		if c.has("a") && c.sourceOf(other) == c.sourceOf(name) {
			f.SameAs = c.got.files[other].SameAs
			c.want.files[other] = f
		}
	}
}

// acceptNewTime lets a directory that GNU cp left alone have been modified.
func (c *cpComparison) acceptNewTime(dir string) {
	if f := c.want.files[dir]; f == c.before[dir] && c.got.files[dir].Mtime == 0 {
		f.Atime, f.Mtime = 0, 0
		c.want.files[dir] = f
	}
}

func (c *cpComparison) wantUnchanged(name string) { c.want.files[name] = c.before[name] }

// overwritten reports whether GNU cp wrote to a regular file that existed.
func (c *cpComparison) overwritten(name string) bool {
	old, existed := c.before[name]
	now := c.want.files[name]
	return existed && old.Mode.IsRegular() && now.Mode.IsRegular() && now.Mtime != old.Mtime
}

// mayReplace reports whether the user may rename a file over name.
func (c *cpComparison) mayReplace(name string) bool {
	if c.user == nil {
		return os.Getuid() == 0 || c.before[path.Dir(name)].Mode&0o200 != 0
	}
	switch dir, uid := c.before[path.Dir(name)], int(c.user.Uid); {
	case dir.UID == uid:
		return dir.Mode&0o200 != 0
	case dir.Mode&fs.ModeSticky != 0 && c.before[name].UID != uid:
		return false
	case c.inGroup(dir.GID):
		return dir.Mode&0o020 != 0
	default:
		return dir.Mode&0o002 != 0
	}
}

// bringsNoSpecialBits reports whether -p has none to give name, because its source has none or has another owner.
func (c *cpComparison) bringsNoSpecialBits(name string) bool {
	source, copied := c.src[c.sourceOf(name)], c.got.files[name]
	return source.Mode&specialBits == 0 || source.UID != copied.UID || source.GID != copied.GID
}

// inheritsForeignGroup reports whether name is, or lies below, a setgid directory of a group that the user is not in.
func (c *cpComparison) inheritsForeignGroup(name string) bool {
	if f := c.before[name]; f.Mode.IsDir() && f.Mode&fs.ModeSetgid != 0 && !c.inGroup(f.GID) {
		return true
	}
	return name != "." && c.inheritsForeignGroup(path.Dir(name))
}

func (c *cpCase) inGroup(gid int) bool {
	return uint32(gid) == c.user.Gid || slices.Contains(c.user.Groups, uint32(gid))
}

// operandOf returns the name in "dst/src" that name is or lies below.
func operandOf(name string) string { return strings.Split(name, "/")[2] }
