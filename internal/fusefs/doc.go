// Package fusefs serves an [nfs.Client] to the Linux kernel through FUSE.
//
// # What is cached where
//
// The kernel caches pages, and writes through to the client's write-behind. Open asks the server for the
// attributes and drops the pages if another client has changed them; close and fsync wait until the data is stable.
//
// Attributes are cached here and in the kernel, for a time that doubles while they stay the same. The kernel keeps
// a name for no longer than the attributes of its file and its directory, or until the directory is found changed.
// Missing names are kept only here, so that any sign of a change to the directory ends them.
//
// # Opens
//
// With version 4 each open is also one on the server, whose reply does the work of version 3's ACCESS and GETATTR.
// It ends after the release, once the file's data is stable.
//
// # Rights
//
// The server decides each open and each change. On a mount that several users share, the kernel first checks modes
// and POSIX ACLs, which guards the names and attributes that it has cached for others.
//
// # Unlinked files
//
// A file that loses a name while it is open is kept under a hidden one, .nfs and 24 digits, until its last close.
// This mount does not list that name or count it as a link.
//
// # Locks
//
// The kernel keeps the kinds that [Config] calls local, and passes the others to a table here. With version 4 they are
// then taken on the server too. Taking one drops what is cached of the file, and releasing one writes back first.
package fusefs
