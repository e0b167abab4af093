package check

import "github.com/nfsrdma/nfsrdma/internal/wire/nfs4"

// A protocol is what versions 3 and 4 have in common. Names are in the checks' directory. A method ends the check if the
// server refuses it.
type protocol interface {
	getattr(file) attrs
	setattr(f file, size uint64, mode uint32)
	// lookup ends the check unless the status is want.
	lookup(dir []byte, name string, want nfs4.Status) file
	access(f file, rights uint32) uint32
	// create makes a regular file, which can be written and read until the check ends.
	create(name string) file
	// makeNode makes a directory or a FIFO.
	makeNode(name string, kind nfs4.FileType)
	symlink(name string, target []byte, s shape)
	readlink(f file, s shape) []byte
	link(f file, name string)
	rename(from, to string)
	remove(name string, kind nfs4.FileType)
	write(f file, offset int, data []byte, s shape) (count int, verifier uint64)
	commit(f file) (verifier uint64)
	read(f file, offset, count int, s shape) (data []byte, eof bool)
	// readdir reads on from p, and replaces it.
	readdir(p *page, count int, plus bool, s shape)
}

type file struct {
	handle  []byte
	stateid nfs4.Stateid
}

type attrs struct {
	kind        nfs4.FileType
	size        uint64
	mode, links uint32
}

// A page is one reply of a listing.
type page struct {
	names            []string
	cookie, verifier uint64
	eof              bool
	// size is that of the encoded result, without its status.
	size int
}

const fileMode, dirMode = 0o600, 0o700
