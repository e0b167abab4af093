package nfs

import (
	"context"
	"time"
)

// FSStat is the space and the number of files of a file system. Avail is the part of Free that the caller may use.
type FSStat struct {
	TotalBytes, FreeBytes, AvailBytes uint64
	TotalFiles, FreeFiles, AvailFiles uint64
}

// StatFS returns the usage of the file system that holds file.
func (h Handles) StatFS(ctx context.Context, file Handle) (FSStat, error) {
	return h.protocol.statFS(ctx, file)
}

// FSInfo is what a server can do on a file system, and what it prefers. [Client.Sizes] has the sizes in use.
type FSInfo struct {
	// The largest and the preferred size of a READ and of a WRITE, and what each should be a multiple of.
	ReadMax, ReadPref, ReadMult    uint32
	WriteMax, WritePref, WriteMult uint32
	// DirPref is the preferred size of a directory page.
	DirPref     uint32
	MaxFileSize uint64
	// TimeDelta is the precision of the server's times.
	TimeDelta time.Duration
	// Links and Symlinks report hard and symbolic links, and CanSetTime that a [Change] can set times.
	Links, Symlinks, CanSetTime bool
	// Homogeneous reports that [PathConf] is the same for every file.
	Homogeneous bool
}

// FSInfo describes the file system that holds file.
func (h Handles) FSInfo(ctx context.Context, file Handle) (FSInfo, error) {
	return h.protocol.fsInfo(ctx, file)
}

// PathConf is a server's rules for names and links, as pathconf(3) gives them.
type PathConf struct {
	// LinkMax is the most hard links to one file, and NameMax the most bytes in a name.
	LinkMax, NameMax uint32
	// NoTrunc reports that a longer name is refused, not cut. ChownRestricted, that only root gives files away.
	NoTrunc, ChownRestricted        bool
	CaseInsensitive, CasePreserving bool
}

// PathConf returns the rules that hold for file.
func (h Handles) PathConf(ctx context.Context, file Handle) (PathConf, error) {
	return h.protocol.pathConf(ctx, file)
}
