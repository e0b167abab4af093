package demo

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/nfsrdma/nfsrdma/cmd/nfsrdma-mount/internal/display"
)

// entryCost is a generous guess at the server's memory for one name, beyond its data.
const entryCost = 8 << 10

// An inventory lists a file or a tree.
type inventory struct {
	top string
	// types maps each name, relative to top, to its type.
	types map[string]fs.FileMode
	files int
	bytes int64
}

// newInventory lists top, and stops as soon as the server would need more than limit bytes for it.
func newInventory(ctx context.Context, top string, limit int64) (*inventory, error) {
	inv := &inventory{top: top, types: map[string]fs.FileMode{}}
	return inv, filepath.WalkDir(top, func(name string, entry fs.DirEntry, err error) error {
		if err == nil {
			err = inv.add(name, entry)
		}
		if err == nil && inv.bytes+entryCost*int64(len(inv.types)) > limit {
			return fmt.Errorf("'%s' is too large: the embedded server keeps it in memory, and has room for %v",
				top, display.Size(limit))
		}
		return cmp.Or(err, ctx.Err())
	})
}

func (inv *inventory) add(name string, entry fs.DirEntry) error {
	relative, err := filepath.Rel(inv.top, name)
	if err != nil {
		return err
	}
	inv.types[relative] = entry.Type()
	switch entry.Type() {
	case fs.ModeDir, fs.ModeSymlink:
		return nil
	case 0:
		info, err := entry.Info()
		if err != nil {
			return err
		}
		inv.files++
		inv.bytes += min(info.Size(), 1<<50) // A sparse file may claim enough to overflow the sum.
		return nil
	}
	return fmt.Errorf("cannot copy '%s': it is not a file, directory or symbolic link", name)
}

// compare checks that other has the same names, types, link texts and bytes.
func (inv *inventory) compare(ctx context.Context, other *inventory) error {
	for name, kind := range inv.types {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		original, back := filepath.Join(inv.top, name), filepath.Join(other.top, name)
		otherKind, same := other.types[name]
		var err error
		switch {
		case !same || otherKind != kind:
			same = false
		case kind == fs.ModeSymlink:
			same, err = sameLink(original, back)
		case kind.IsRegular():
			same, err = sameBytes(original, back)
		}
		if err != nil {
			return err
		}
		if !same {
			return fmt.Errorf("the copy of '%s' differs from it", original)
		}
	}
	if extra := len(other.types) - len(inv.types); extra > 0 {
		return fmt.Errorf("the copy of '%s' has %d names too many", inv.top, extra)
	}
	return nil
}

func sameLink(a, b string) (bool, error) {
	textA, err := os.Readlink(a)
	if err != nil {
		return false, err
	}
	textB, err := os.Readlink(b)
	return textA == textB, err
}

func sameBytes(a, b string) (bool, error) {
	var files [2]*os.File
	for i, name := range []string{a, b} {
		f, err := os.Open(name)
		if err != nil {
			return false, err
		}
		defer func() { _ = f.Close() }()
		files[i] = f
	}
	var blocks [2]bytes.Buffer
	for {
		for i, f := range files {
			blocks[i].Reset()
			if _, err := io.CopyN(&blocks[i], f, 1<<20); err != nil && !errors.Is(err, io.EOF) {
				return false, err
			}
		}
		if same := bytes.Equal(blocks[0].Bytes(), blocks[1].Bytes()); !same || blocks[0].Len() == 0 {
			return same, nil
		}
	}
}
