package nfsafero

import (
	"io"
	"io/fs"

	"github.com/nfsrdma/nfsrdma/nfs"
)

// A file is an afero.File. It does not embed the nfs.File, so that no error can get past osError.
type file struct{ nfs *nfs.File }

func (f file) Name() string                            { return f.nfs.Name() }
func (f file) Close() error                            { return osError(f.nfs.Close()) }
func (f file) Sync() error                             { return osError(f.nfs.Sync()) }
func (f file) Truncate(size int64) error               { return osError(f.nfs.Truncate(size)) }
func (f file) Stat() (fs.FileInfo, error)              { return osResult(f.nfs.Stat()) }
func (f file) Seek(n int64, whence int) (int64, error) { return osResult(f.nfs.Seek(n, whence)) }
func (f file) Read(p []byte) (int, error)              { return osResult(f.nfs.Read(p)) }
func (f file) ReadAt(p []byte, at int64) (int, error)  { return osResult(f.nfs.ReadAt(p, at)) }
func (f file) Write(p []byte) (int, error)             { return osResult(f.nfs.Write(p)) }
func (f file) WriteAt(p []byte, at int64) (int, error) { return osResult(f.nfs.WriteAt(p, at)) }
func (f file) WriteString(s string) (int, error)       { return osResult(f.nfs.WriteString(s)) }

// WriteTo lets the server make the copy, if w is another file and the server can.
func (f file) WriteTo(w io.Writer) (int64, error) {
	if other, ok := w.(file); ok {
		w = other.nfs
	}
	return osResult(f.nfs.WriteTo(w))
}

func (f file) ReadFrom(r io.Reader) (int64, error) { return osResult(f.nfs.ReadFrom(r)) }

func (f file) ReadDir(n int) ([]fs.DirEntry, error) {
	entries, err := f.nfs.ReadDir(n)
	for i, entry := range entries {
		entries[i] = dirEntry{entry}
	}
	return entries, osError(err)
}

func (f file) Readdir(n int) ([]fs.FileInfo, error) {
	entries, err := f.ReadDir(n)
	infos := make([]fs.FileInfo, 0, len(entries))
	for _, entry := range entries {
		info, err := entry.Info()
		if err != nil {
			return infos, err
		}
		infos = append(infos, info)
	}
	return infos, err
}

func (f file) Readdirnames(n int) ([]string, error) {
	entries, err := f.ReadDir(n)
	names := make([]string, len(entries))
	for i, entry := range entries {
		names[i] = entry.Name()
	}
	return names, err
}

// A dirEntry passes the error of Info through osError. Info fails in a directory that may be read but not searched.
type dirEntry struct{ fs.DirEntry }

func (e dirEntry) Info() (fs.FileInfo, error) { return osResult(e.DirEntry.Info()) }
func (e dirEntry) String() string             { return fs.FormatDirEntry(e) }
