package workload

import (
	"context"
	"fmt"
	"path"
	"strconv"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/nfsrdma/nfsrdma/nfs"
)

// SmallFiles are the files of one directory, on which the works for which [Kind.OnSmallFiles] holds are measured.
type SmallFiles struct {
	client *nfs.Client
	dir    string
	count  int
	// size is the bytes in each file, or 0 while there are no files.
	size int
}

// CreateDir makes an empty directory for count files, which the caller removes even if CreateDir fails.
func CreateDir(ctx context.Context, client *nfs.Client, dir string, count int) (*SmallFiles, error) {
	return &SmallFiles{client: client, dir: dir, count: count}, client.Mkdir(ctx, dir, 0o700)
}

// Run measures one work, which it does once to each file. Before that it makes or removes the files, if the work needs
// it. The result's Calls is the number of files.
func (s *SmallFiles) Run(ctx context.Context, w Work) (_ Result, err error) {
	if s.size > 0 && (w.Kind == CreateFiles || w.Kind == ReadFiles && w.Block != s.size) {
		err = s.do(ctx, Work{RemoveFiles, 0, w.Depth})
	}
	if err == nil && s.size == 0 && w.Kind != CreateFiles {
		err = s.do(ctx, Work{CreateFiles, max(w.Block, 1), w.Depth})
	}
	if err != nil {
		return Result{}, err
	}
	return w.Measure(func() (int64, int64, error) {
		return int64(s.count), int64(s.count) * int64(w.Block), s.do(ctx, w)
	})
}

func (s *SmallFiles) do(ctx context.Context, w Work) error {
	var next atomic.Int64
	var workers errgroup.Group
	var failed atomic.Bool
	data := Data(w.Block)
	// A failure stops the others between files and does not cancel them, so that no CREATE lands after the clean-up.
	for range min(w.Depth, s.count) {
		workers.Go(func() error {
			for i := int(next.Add(1)); i <= s.count && !failed.Load(); i = int(next.Add(1)) {
				if err := s.doOne(ctx, w.Kind, path.Join(s.dir, strconv.Itoa(i)), data); err != nil {
					failed.Store(true)
					return err
				}
			}
			return nil
		})
	}
	switch w.Kind {
	case CreateFiles:
		s.size = w.Block
	case RemoveFiles:
		s.size = 0
	}
	return workers.Wait()
}

func (s *SmallFiles) doOne(ctx context.Context, kind Kind, name string, data []byte) error {
	switch kind {
	case CreateFiles:
		return s.client.WriteFile(ctx, name, data, 0o600)
	case StatFiles:
		_, err := s.client.Stat(ctx, name)
		return err
	case ReadFiles:
		read, err := s.client.ReadFile(ctx, name)
		if err == nil && len(read) != len(data) {
			return fmt.Errorf("%s has %d bytes, and %d were written", name, len(read), len(data))
		}
		return err
	default:
		return s.client.Remove(ctx, name)
	}
}
