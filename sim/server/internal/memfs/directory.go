package memfs

import (
	"iter"
	"slices"
	"sort"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
)

const (
	dotCookie, dotDotCookie = 1, 2
	entriesPerPage          = 256
)

// A directory gives each entry a cookie above all earlier ones, so a cookie stays good whatever changes.
type directory struct {
	parent *inode
	byName map[string]*entry
	// pages hold the entries in order of cookie, in runs that are short enough to delete from. None is empty.
	pages      [][]*entry
	lastCookie uint64
}

type entry struct {
	name   string
	cookie uint64
	inode  *inode
}

func newDirectory() *directory {
	return &directory{byName: map[string]*entry{}, lastCookie: dotDotCookie}
}

func (d *directory) add(name string, n *inode) {
	d.lastCookie++
	e := &entry{name: name, cookie: d.lastCookie, inode: n}
	d.byName[name] = e
	if last := len(d.pages) - 1; last >= 0 && len(d.pages[last]) < entriesPerPage {
		d.pages[last] = append(d.pages[last], e)
	} else {
		d.pages = append(d.pages, []*entry{e})
	}
}

func (d *directory) remove(name string) {
	page, i := d.seek(d.byName[name].cookie - 1)
	delete(d.byName, name)
	if d.pages[page] = slices.Delete(d.pages[page], i, i+1); len(d.pages[page]) == 0 {
		d.pages = slices.Delete(d.pages, page, page+1)
	}
}

// seek returns the place of the first entry after cookie.
func (d *directory) seek(cookie uint64) (page, i int) {
	page = sort.Search(len(d.pages), func(p int) bool { return d.pages[p][len(d.pages[p])-1].cookie > cookie })
	if page == len(d.pages) {
		return page, 0
	}
	return page, sort.Search(len(d.pages[page]), func(i int) bool { return d.pages[page][i].cookie > cookie })
}

// entries lists directory n from just after cookie, with "." and ".." first.
func (n *inode) entries(cookie uint64) iter.Seq[entry] {
	return func(yield func(entry) bool) {
		for _, e := range [...]entry{{".", dotCookie, n}, {"..", dotDotCookie, n.dir.parent}} {
			if e.cookie > cookie && !yield(e) {
				return
			}
		}
		for page, i := n.dir.seek(cookie); page < len(n.dir.pages); page, i = page+1, 0 {
			for _, e := range n.dir.pages[page][i:] {
				if !yield(*e) {
					return
				}
			}
		}
	}
}

// child returns what name means in directory n, or nil.
func (n *inode) child(name string) *inode {
	switch e := n.dir.byName[name]; {
	case e != nil:
		return e.inode
	case name == ".":
		return n
	case name == "..":
		return n.dir.parent
	}
	return nil
}

// Readdir is READDIR and READDIRPLUS. It calls take for each entry after cookie until take returns false. Cookies stay
// valid for ever, so they need no verifier.
func (fs *FS) Readdir(u User, dir nfs3.Handle, cookie uint64, take func(nfs3.EntryPlus) bool) (r nfs3.ReaddirRes) {
	r.Status, r.Attr = fs.inspect(&dir, func(n *inode) nfs3.Status {
		if status := u.checkDir(mayRead, n); status != nfs3.OK {
			return status
		}
		searchable := u.may(mayExecute, n)
		for e := range n.entries(cookie) {
			plus := nfs3.EntryPlus{Entry: nfs3.Entry{FileID: e.inode.attr.FileID, Name: e.name, Cookie: e.cookie}}
			if searchable {
				plus.Attr, plus.File = e.inode.postOp(), fs.handle(e.inode)
			}
			if !take(plus) {
				break
			}
		}
		return nfs3.OK
	})
	return r
}
