package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// mountPoint checks that source can be mounted on dir, and returns the name that the kernel knows dir by.
func mountPoint(dir, source string) (string, error) {
	report, reportErr := readReport(dir)
	info, err := os.Stat(dir)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return "", fmt.Errorf("mount point '%s' does not exist", dir)
	case errors.Is(err, syscall.ENOTCONN), errors.Is(reportErr, syscall.ENOTCONN): // The kernel may answer stat itself.
		return "", fmt.Errorf("mount point '%s' holds a mount whose process has died; unmount it first", dir)
	case err != nil:
		return "", cannot("use mount point", dir, err)
	case !info.IsDir():
		return "", fmt.Errorf("mount point '%s' is not a directory", dir)
	}
	resolved, err := resolve(dir)
	if err != nil {
		return "", cannot("use mount point", dir, err)
	}
	if reportErr == nil && report.Dir == resolved && report.Source == source {
		return "", fmt.Errorf("%s is already mounted on '%s'", source, dir)
	}
	return resolved, nil
}

// resolve returns dir as an absolute path without symbolic links. It does not clean dir first, since ".." after a
// symbolic link is the parent of the link's target.
func resolve(dir string) (string, error) {
	if !filepath.IsAbs(dir) {
		current, err := os.Getwd()
		if err != nil {
			return "", err
		}
		dir = current + "/" + dir
	}
	return filepath.EvalSymlinks(dir)
}
