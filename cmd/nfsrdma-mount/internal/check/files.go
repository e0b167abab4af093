package check

import (
	"bytes"
	"slices"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
)

// This file has the checks of the procedures that all versions have. They use no chunks.

func (t *trial) find(name string) file { return t.lookup(t.dir.Bytes(), name, nfs4.OK) }

func (t *trial) expectGone(name string) { t.lookup(t.dir.Bytes(), name, nfs4.ErrNoEnt) }

func (t *trial) expectKind(f file, kind nfs4.FileType) {
	got := t.getattr(f).kind
	expect(got == kind, "the file has type %d in place of %d", got, kind)
}

// piece returns how much data surely fits inline, in either direction.
func (t *trial) piece() int {
	const headers = 768
	if t.device == nil {
		return t.maxTransfer()
	}
	l := t.main.rdma()
	return min(min(l.send, l.receive)-headers, t.maxTransfer())
}

// largest bounds every transfer.
const largest = 1 << 20

func (t *trial) maxTransfer() int {
	read, write := t.mount.Sizes()
	return min(read, write, largest)
}

// put writes data at the start of f, in calls of up to step bytes.
func (t *trial) put(f file, data []byte, step int, s shape) {
	for at := 0; at < len(data); {
		size := min(step, len(data)-at)
		n, _ := t.write(f, at, data[at:at+size], s)
		expect(0 < n && n <= size, "a WRITE of %d bytes counts %d", size, n)
		at += n
	}
}

// get expects data at the start of f, which it reads in calls of up to step bytes.
func (t *trial) get(f file, data []byte, step int, s shape) {
	var got []byte
	for len(got) < len(data) {
		s.inline = min(step, len(data)-len(got))
		more, _ := t.read(f, len(got), s.inline, s)
		if got = append(got, more...); len(more) == 0 {
			break
		}
	}
	expectBytes("READ", got, data)
}

// fileOf makes a file of random bytes, with inline calls.
func (t *trial) fileOf(size int) (file, []byte) {
	f, data := t.create(t.newName()), noise(min(size, t.maxTransfer()))
	t.put(f, data, t.piece(), shape{})
	return f, data
}

func checkNull(t *trial) { t.main.send("NULL", t.main.newCall(0, shape{})).end() }

func checkGetattr(t *trial) { t.expectKind(file{handle: t.dir.Bytes()}, nfs4.TypeDir) }

func checkLookup(t *trial) {
	t.expectKind(t.lookup(t.mount.Handles().Root().Bytes(), t.name, nfs4.OK), nfs4.TypeDir)
	t.expectGone("missing")
}

func checkAccess(t *trial) {
	const asked = nfs3.AccessRead | nfs3.AccessLookup
	got := t.access(file{handle: t.dir.Bytes()}, asked)
	expect(got&asked == asked, "the owner of a directory with mode 700 gets the rights %#x of %#x", got, asked)
}

func checkCreate(t *trial) {
	name := t.newName()
	t.expectKind(t.create(name), nfs4.TypeReg)
	t.expectKind(t.find(name), nfs4.TypeReg)
}

func checkMake(kind nfs4.FileType) func(*trial) {
	return func(t *trial) {
		name := t.newName()
		t.makeNode(name, kind)
		t.expectKind(t.find(name), kind)
	}
}

func checkRemove(t *trial) {
	name := t.newName()
	t.create(name)
	t.remove(name, nfs4.TypeReg)
	t.expectGone(name)
}

func checkRmdir(t *trial) {
	name := t.newName()
	t.makeNode(name, nfs4.TypeDir)
	t.remove(name, nfs4.TypeDir)
	t.expectGone(name)
}

func checkSetattr(t *trial) {
	const size, mode = 12345, 0o640
	f := t.create(t.newName())
	t.setattr(f, size, mode)
	got := t.getattr(f)
	expect(got.size == size && got.mode == mode, "size %d and mode %o became %d and %o", size, mode, got.size, got.mode)
}

func checkWrite(t *trial) {
	f, data := t.fileOf(1001)
	size := t.getattr(f).size
	expect(size == uint64(len(data)), "after %d bytes were written the size is %d", len(data), size)
}

// checkRead moves the most that fits inline, which over TCP is the most that the server takes.
func checkRead(t *trial) {
	f, data := t.fileOf(max(t.piece()-1, 1001))
	t.get(f, data, t.piece(), shape{})
	got, eof := t.read(f, len(data), 8, shape{})
	expect(len(got) == 0 && eof, "a READ at the end gives %d bytes, and eof is %v", len(got), eof)
}

func checkCommit(t *trial) {
	f := t.create(t.newName())
	_, written := t.write(f, 0, noise(100), shape{})
	expect(t.commit(f) == written, "the verifier is not that of the WRITE, although the connection has lasted")
}

func checkRename(t *trial) {
	from, to := t.newName(), t.newName()
	t.create(from)
	t.rename(from, to)
	t.expectGone(from)
	t.expectKind(t.find(to), nfs4.TypeReg)
}

func checkLink(t *trial) {
	f, name := t.create(t.newName()), t.newName()
	t.link(f, name)
	links := t.getattr(t.find(name)).links
	expect(links == 2, "a file with two names has %d links", links)
}

func checkSymlink(t *trial) {
	name := t.newName()
	t.symlink(name, noise(101), shape{})
	t.expectKind(t.find(name), nfs4.TypeLnk)
}

// checkTarget makes a symbolic link with a call of one shape, and reads it with a call of another.
func checkTarget(making, reading shape) func(*trial) {
	return func(t *trial) {
		t.use("READLINK")
		t.use("SYMLINK")
		for _, size := range []int{200, 201} {
			name, target := t.newName(), bytes.Repeat([]byte("a/link/target"), size)[:size]
			t.symlink(name, target, making)
			expectBytes("READLINK", t.readlink(t.find(name), reading), target)
		}
	}
}

// list makes files and lists them, in pages of count bytes. It returns the size of the largest page.
func (t *trial) list(count int, plus bool, s shape) (largest int) {
	const files, maxPages = 12, 1000
	for range files {
		t.create(t.newName())
	}
	var names []string
	var p page
	for pages := 0; !p.eof; pages++ {
		t.readdir(&p, count, plus, s)
		expect(p.eof || len(p.names) > 0 && pages < maxPages, "the listing does not come to an end")
		names, largest = append(names, p.names...), max(largest, p.size)
	}
	for _, name := range t.made {
		at := slices.Index(names, name)
		expect(at >= 0, "the listing lacks a name")
		expect(!slices.Contains(names[at+1:], name), "the listing has a name twice")
	}
	return largest
}

// smallPage makes a listing take several pages, each of which fits inline.
const smallPage = 640

func checkReaddir(plus bool) func(*trial) {
	return func(t *trial) { t.list(smallPage, plus, shape{}) }
}

func checkReaddirCount(t *trial) {
	size := t.list(smallPage, false, shape{})
	expect(size <= smallPage, "a count of %d gives a result of %d bytes", smallPage, size)
}
