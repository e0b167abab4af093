package fileops

import (
	"bytes"
	"context"
	"fmt"
	"io"
)

// verify fails unless dst is what src is: a regular file with the same bytes, or a symbolic link with the same text.
func (c *Copier) verify(ctx context.Context, src, dst *file) (err error) {
	same := src.info.Mode().Type() == dst.info.Mode().Type()
	switch {
	case !same:
	case src.isLink():
		same, err = sameText(ctx, src, dst)
	case src.info.Mode().IsRegular():
		same, err = c.sameBytes(ctx, src, dst)
	default:
		return errUnverifiable(src, dst.Path)
	}
	if err == nil && !same {
		return fmt.Errorf("'%s' differs from '%s'", dst.Label, src.Label)
	}
	return err
}

func errUnverifiable(src *file, dst Path) error {
	return fmt.Errorf("cannot verify a copy of '%s' to '%s': a pipe or device cannot be read back", src.Label, dst.Label)
}

func sameText(ctx context.Context, src, dst *file) (bool, error) {
	want, err := src.FS.Readlink(ctx, src)
	if err != nil {
		return false, failed("verify", src.Path, err)
	}
	got, err := dst.FS.Readlink(ctx, dst)
	return got == want, failed("verify", dst.Path, err)
}

func (c *Copier) sameBytes(ctx context.Context, src, dst *file) (bool, error) {
	if !src.isSmall() {
		defer c.takeStream()()
	}
	buf := buffers.Get().(*[smallFile]byte) //nolint:forcetypeassert // The pool holds nothing else.
	defer buffers.Put(buf)
	const half = smallFile / 2
	files := [2]*file{src, dst}
	var readers [2]io.ReadCloser
	for i, f := range files {
		var err error
		if readers[i], err = f.FS.Open(ctx, f); err != nil {
			return false, failed("verify", f.Path, err)
		}
		defer func() { _ = readers[i].Close() }()
	}
	for {
		var data [2][]byte
		for i, r := range readers {
			var err error
			if data[i], err = fill(r, buf[i*half:][:half]); err != nil {
				return false, failed("verify", files[i].Path, err)
			}
		}
		if same := bytes.Equal(data[0], data[1]); !same || len(data[0]) < half {
			return same, nil
		}
	}
}
