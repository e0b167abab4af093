//go:build guest

package differential

import (
	"fmt"
	"math/rand/v2"
	"path"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

const movesPerSeed = 60

// A cast is a mount and the users who work on it. Seeds take the casts in turn.
type cast struct {
	setup setup
	users []user
}

var casts = []cast{
	{shared, []user{root, alice, bob, carol}},
	{rootOnly, []user{root, root}},
	{squashed, []user{root, alice, bob}},
	{aliceOnly, []user{alice, alice}},
	{sharedDisk, []user{root, alice, bob}},
	{squashedRoot, []user{root, root}},
	{shared.with("noacl"), []user{root, alice, bob}},
	{shared.with("noac"), []user{alice, bob, carol}},
}

func TestSeeds(t *testing.T) {
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			c := casts[seed%uint64(len(casts))]
			compare(t, c.setup, func(s *side) { generate(s, c, seed) })
		})
	}
}

// A generator makes up steps from its seed and from the files that the server has, so both sides get the same steps
// for as long as they agree. It avoids the known differences, and work whose result depends on when a cache is
// written back or expires.
type generator struct {
	*rand.Rand
	side   *side
	actors []*process
	other  *process
	files  []openFile
	opened int
	setup  setup
}

// An openFile is a regular file that an actor holds open.
type openFile struct {
	*process
	name  string
	inode uint64
	flags string
}

func generate(s *side, c cast, seed uint64) {
	g := &generator{Rand: rand.New(rand.NewPCG(seed, 0)), side: s, setup: c.setup, other: s.secondClient(c.users[0])}
	for _, u := range c.users {
		p := s.as(u)
		p.do("umask %s", pick(g, "0", "0", "2", "22"))
		g.actors = append(g.actors, p)
	}
	g.other.do("umask 0; mkdir inbox 777")
	g.actors[0].do("ls .; mkdir a 777; put b %s", g.data())
	moves := []func(*process){
		g.create, g.create, g.open, g.open, g.useFile, g.useFile, g.useFile, g.useFile, g.useFile,
		g.inspect, g.inspect, g.inspect, g.changeNames, g.changeRights, g.changeRights, g.changeFile, g.exchange,
	}
	for range movesPerSeed {
		pick(g, moves...)(pick(g, g.actors...))
	}
	g.closeIf(func(openFile) bool { return true })
}

func pick[T any](g *generator, choices ...T) T { return choices[g.IntN(len(choices))] }

func (g *generator) stat(name string) (st unix.Stat_t) {
	_ = unix.Stat(path.Join(g.side.dir, name), &st) // A missing file has no type and no inode number.
	return st
}

// existing picks a name, most often of the given type if there is one. A type of 0 stands for any.
func (g *generator) existing(kind uint32) string {
	anyKind := kind == 0 || g.IntN(8) == 0
	names := slices.DeleteFunc(namesBelow(g.side.dir), func(name string) bool {
		return strings.HasPrefix(name, "inbox") || strings.Contains(name, hiddenPrefix) ||
			!anyKind && g.stat(name).Mode&unix.S_IFMT != kind
	})
	if len(names) == 0 {
		return "a"
	}
	return pick(g, names...)
}

// fresh picks a name that may or may not exist.
func (g *generator) fresh() string {
	return path.Join(pick(g, ".", g.existing(unix.S_IFDIR)), pick(g, "a", "b", "c", "d", "e", "f"))
}

func (g *generator) size() int {
	return pick(g, g.IntN(40), g.IntN(9000), 4096*g.IntN(4), g.IntN(70000))
}

// data has a period of seven bytes, so that a page in the wrong place shows.
func (g *generator) data() string { return fmt.Sprintf("%07x*%d", g.IntN(1<<28), g.size()) }

func (g *generator) mode() string {
	return pick(g, "777", "777", "775", "770", "755", "666", "664", "640", "600", "444", "711", "1777", "2775", "6777")
}

func (g *generator) acl() string {
	rights := func() int { return pick(g, 7, 7, 6, 5, 4, 0) }
	return fmt.Sprintf("u::7,u:%d:%d,g::%d,g:%d:%d,m::%d,o::%d",
		1001+g.IntN(3), rights(), rights(), pick(g, 2000, 3000), rights(), rights(), rights())
}

func (g *generator) closeIf(condition func(openFile) bool) {
	g.files = slices.DeleteFunc(g.files, func(f openFile) bool {
		return condition(f) && f.do("close %s", f.name) != ""
	})
}

func (g *generator) create(p *process) {
	name, special := g.fresh(), pick(g, "mkfifo ", "mknull ")
	if slices.Contains([]setup{squashed, squashedRoot, aliceOnly}, g.setup) {
		special = "mkdir " // Opening a special file would meet localRights or specialModes.
	}
	p.do("%s; stat %s", pick(g,
		"mkdir "+name+" "+g.mode(), "mkdir "+name+" 777", "put "+name+" "+g.data(), "append "+name+" "+g.data(),
		"symlink "+name+" "+pick(g, "a", "b", "c/d"), special+name+" "+g.mode(),
		"link "+g.existing(unix.S_IFREG)+" "+name), name)
}

func (g *generator) open(p *process) {
	g.opened++
	f, name := fmt.Sprint("f", g.opened), g.existing(unix.S_IFREG)
	flags := pick(g, "rw", "rw", "rw", "r", "w") + pick(g, "", "", "", ",append", ",trunc", ",dsync", ",direct")
	if version4() && flags == "r,trunc" {
		flags = "r" // It would meet readOnlyTrunc.
	}
	if g.IntN(3) == 0 {
		name, flags = g.fresh(), flags+pick(g, ",creat ", ",creat,excl ")+g.mode()
	}
	if p.do("open %s %s %s", f, name, flags) != "ok" {
		return
	}
	if st := g.stat(name); st.Mode&unix.S_IFMT == unix.S_IFREG {
		g.files = append(g.files, openFile{p, f, st.Ino, flags})
	} else {
		p.do("close %s", f)
	}
}

func (g *generator) useFile(p *process) {
	if len(g.files) == 0 {
		g.open(p)
		return
	}
	f := pick(g, g.files...)
	if g.IntN(10) == 0 {
		g.closeIf(func(o openFile) bool { return o == f })
		return
	}
	offset, data, size := g.size(), g.data(), g.size()
	f.do("%s", strings.ReplaceAll(pick(g,
		"write F "+data, fmt.Sprintf("pwrite F %d %s", offset, data), fmt.Sprintf("pread F %d %d", offset, size),
		"pread F 0 200000", fmt.Sprint("ftruncate F ", size), pick(g, "fsync F", "fstat F", "seekend F"),
		g.mapping(f),
	), " F", " "+f.name))
}

// mapping stores and loads within the file, since bytes that are stored past its end may or may not stay.
func (g *generator) mapping(f openFile) string {
	msync := pick(g, "", "msync F; ")
	if strings.Contains(f.flags, "direct") {
		msync = "msync F; " // The kernel's client may otherwise read past the stored bytes, from the server.
	}
	size := 1 + g.size()
	from := g.IntN(size)
	extend := fmt.Sprintf("pwrite F %d x", size-1)
	if strings.Contains(f.flags, "append") { // Linux then ignores the offset.
		extend = fmt.Sprint("write F x*", size)
	}
	return fmt.Sprintf("%s; mmap F %d; store F %d %s; load F 0 %[2]d; %[5]smunmap F",
		extend, size, from, g.data(), msync)
}

func (g *generator) inspect(p *process) {
	name := g.existing(0)
	access := "access " + name + pick(g, " 4", " 2", " 1", " 6")
	if g.setup == squashed && p.uid == root.id {
		access = "stat " + name // It would meet localRights.
	}
	if kind := g.stat(name).Mode & unix.S_IFMT; kind == unix.S_IFIFO || kind == unix.S_IFCHR {
		access = strings.Replace(access, " 1", " 4", 1) // It would meet specialExec.
	}
	if g.stat(name).Mode&unix.S_IFMT == unix.S_IFDIR {
		access = strings.NewReplacer(" 2", " 3", " 6", " 7").Replace(access) // Without X_OK it could meet unsearchable.
	}
	listxattr := "listxattr " + name
	if version4() { // Without the right to read, the kernel's client lists nothing if it knows that, and else gives EACCES.
		listxattr = "access " + name + " 4; " + listxattr
		if g.setup == squashed && p.uid == root.id {
			listxattr = access
		}
	}
	acl := pick(g, " access", " default")
	if g.setup == shared.with("noacl") || g.setup.allowOther && version4() {
		acl = " default" // The other would meet noACLErrno.
	}
	p.do("%s", pick(g, "stat "+name, "stat "+g.fresh(), "cat "+g.existing(unix.S_IFREG), "ls "+path.Dir(name),
		"ls "+g.existing(unix.S_IFDIR), "readlink "+g.existing(unix.S_IFLNK), listxattr,
		access, "getacl "+name+acl))
}

// changeNames first closes a file that may lose its name, because hidden names are among the known differences.
func (g *generator) changeNames(p *process) {
	from, to := g.existing(0), g.fresh()
	step, lost := "rename "+from+" "+to, to
	if g.IntN(2) == 0 {
		step, lost = pick(g, "unlink ", "unlink ", "rmdir ")+from, from
	}
	inode := g.stat(lost).Ino
	g.closeIf(func(f openFile) bool { return f.inode == inode })
	p.do("%s; stat %s", step, lost)
}

// changeRights first closes the file for other users, whose writes would fail whenever they were sent.
func (g *generator) changeRights(p *process) {
	name := g.existing(0)
	inode := g.stat(name).Ino
	g.closeIf(func(f openFile) bool { return f.inode == inode && f.uid != p.uid })
	steps := []string{
		"chmod " + name + " " + g.mode(), "chmod " + name + " " + g.mode(),
		"chown " + name + pick(g, " -1", " -1", " 1001", " 1002") + pick(g, " -1", " 2000", " 3000"),
		"setacl " + name + " access " + g.acl(), "setacl " + g.existing(unix.S_IFDIR) + " default " + g.acl(),
		"rmacl " + name + pick(g, " access", " default"),
	}
	if version4() { // It has extended attributes, and no POSIX ACLs.
		steps = append(steps[:3], "setxattr "+name+" user.x "+g.mode(), "getxattr "+name+" user.x")
	}
	p.do("%s; stat %s", pick(g, steps...), name)
}

func (g *generator) changeFile(p *process) {
	name, size := g.existing(unix.S_IFREG), int64(g.size())
	if size == g.stat(name).Size {
		size++ // It would meet sameLength.
	}
	p.do("%s; stat %s", pick(g, fmt.Sprint("truncate ", name, " ", size),
		"utimes "+name+pick(g, " now", " 1000", " 2000000", " -5", " 5000000000")), name)
}

// exchange has the second client change the directory "inbox". A listing and an open must then show the change.
func (g *generator) exchange(p *process) {
	name, second := pick(g, "inbox/x", "inbox/y"), pick(g, "inbox/x", "inbox/y")
	awaitTick()
	g.other.do("%s", pick(g, "put "+name+" "+g.data(), "append "+name+" "+g.data(), "unlink "+name,
		"put inbox/new "+g.data()+"; rename inbox/new "+name, "rename "+name+" "+second))
	p.do("ls inbox; cat inbox/x; cat inbox/y")
	awaitTick()
	p.do("append %s %s", second, g.data())
	g.other.do("cat %s", second)
}
