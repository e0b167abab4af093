package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/nfsrdma/nfsrdma"
	"github.com/nfsrdma/nfsrdma/cmd/nfsrdma-mount/internal/display"
	"github.com/nfsrdma/nfsrdma/nfs"
)

// An exportReport is one export, as --json prints it.
type exportReport struct {
	Path string `json:"path"`
	// Clients is empty if everyone may mount the export, and nil if that is not known.
	Clients []string `json:"clients,omitzero"`
}

func (a *app) exportsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "exports SERVER",
		Short: "List a server's exports",
		Long: "List a server's exports and the clients that may mount them, as showmount -e does.\n" +
			"Version 4 has no such list: with it, or if MOUNT does not answer, the exports are inferred from the server's root.",
		Args: operands(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			e, err := a.endpoint(withColon(args[0]))
			if err != nil {
				return err
			}
			if e.source.Path != "/" {
				return usageError(cmd, fmt.Errorf("'%s' has a path or a port, but only a server is wanted", args[0]))
			}
			exports, err := e.exports(cmd.Context())
			if err != nil {
				return err
			}
			return a.printExports(e.source.Host, exports)
		},
	}
	a.addJSONFlag(cmd)
	return cmd
}

// exports asks MOUNT, and searches with version 4 if that is named, or if MOUNT fails and no version is named.
func (e endpoint) exports(ctx context.Context) ([]exportReport, error) {
	if named := e.options.Version; named != "" && named != nfs.Version3 {
		return e.searchExports(ctx)
	}
	list, err3 := nfsrdma.Exports(ctx, e.source.Host, e.options)
	if failed, ok := errors.AsType[*nfsrdma.Error](err3); ok && failed.Stage == nfsrdma.StageMount && e.options.Version == "" {
		e.options.Version = nfs.Version4
		exports, err := e.searchExports(ctx)
		if err != nil {
			err = fmt.Errorf("%w; version 4 failed too: %w", err3, err)
		}
		return exports, err
	}
	var exports []exportReport
	for _, export := range list {
		exports = append(exports, exportReport{export.Path, append([]string{}, export.Clients...)})
	}
	return exports, err3
}

func (e endpoint) searchExports(ctx context.Context) ([]exportReport, error) {
	client, err := nfsrdma.Mount(ctx, nfsrdma.Source{Host: e.source.Host}.String(), e.options)
	if err != nil {
		return nil, err
	}
	s := exportSearch{client: client}
	exports, _ := s.below(ctx, "/", 0)
	return exports, cmp.Or(s.err, client.Close())
}

// The limits of an exportSearch, which could otherwise go through all of a read-only export.
const (
	maxSearchDepth       = 8
	maxSearchDirectories = 1024
)

// An exportSearch goes down from the root of a server of version 4. The directories that lead to the exports are
// read-only and hold no files (RFC 8881 §7.3), but nothing marks them, and they can share an export's file system.
type exportSearch struct {
	client *nfs.Client
	listed int
	// err is the first failure that was not the server's refusal.
	err error
}

// below returns the exports at or below dir. They are distinct if one is writable, or is not on the file system of the
// directory above dir. Without such a sign anywhere below it, dir is taken for one read-only export.
func (s *exportSearch) below(ctx context.Context, dir string, parentFSID uint64) (exports []exportReport, distinct bool) {
	d, err := s.read(ctx, dir)
	_, refused := errors.AsType[nfs.Status](err)
	switch {
	case err != nil && (dir == "/" || !refused && !errors.Is(err, fs.ErrPermission)):
		s.err = cmp.Or(s.err, cannot("read directory", dir, err))
	case dir == "/" && !d.writable && len(d.entries) == 0:
		return nil, false
	case d.writable, s.listed+len(d.entries) > maxSearchDirectories, strings.Count(dir, "/") >= maxSearchDepth:
	case !slices.ContainsFunc(d.entries, func(e fs.DirEntry) bool { return e.Type().IsRegular() }):
		for _, entry := range d.entries {
			if entry.IsDir() && s.err == nil {
				found, sign := s.below(ctx, path.Join(dir, entry.Name()), d.fsid)
				exports, distinct = append(exports, found...), distinct || sign
			}
		}
	}
	if distinct {
		return exports, true
	}
	return []exportReport{{Path: dir}}, d.writable || d.fsid != parentFSID
}

type searchedDir struct {
	fsid     uint64
	writable bool
	entries  []fs.DirEntry
}

// read leaves out the entries of a writable directory.
func (s *exportSearch) read(ctx context.Context, dir string) (d searchedDir, _ error) {
	s.listed++
	info, err := s.client.Lstat(ctx, dir)
	if err != nil {
		return d, err
	}
	if attr, ok := info.Sys().(*nfs.Attr); ok {
		d.fsid = attr.FSID
	}
	f, err := s.client.Open(ctx, dir)
	if err != nil {
		return d, err
	}
	defer func() { _ = f.Close() }()
	granted, err := s.client.Handles().Access(ctx, f.Handle(), nfs.MayModify)
	if d.writable = granted != 0; err != nil || d.writable {
		return d, err
	}
	if d.entries, err = f.ReadDir(maxSearchDirectories); errors.Is(err, io.EOF) {
		err = nil
	}
	slices.SortFunc(d.entries, func(a, b fs.DirEntry) int { return strings.Compare(a.Name(), b.Name()) })
	return d, err
}

func (a *app) printExports(host string, exports []exportReport) error {
	if a.json {
		return a.printJSON(append([]exportReport{}, exports...))
	}
	a.printLine("Export list for %s:", host)
	width := 0
	for _, export := range exports {
		width = max(width, utf8.RuneCountInString(display.Escape(export.Path)))
	}
	for _, export := range exports {
		clients := cmp.Or(strings.Join(export.Clients, ","), "(everyone)")
		if export.Clients == nil {
			clients = "(inferred from the root of version 4)"
		}
		a.printLine("%-*s %s", width, display.Escape(export.Path), clients)
	}
	return nil
}
