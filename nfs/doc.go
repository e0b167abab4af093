// Package nfs is a client of NFS versions 3 (RFC 1813), 4.1 (RFC 8881) and 4.2 (RFC 7862) that is shaped like package os
// and runs on any [rpc.Transport].
//
// # Paths
//
// The methods of [Client] take slash-separated paths. Their errors are of type [*fs.PathError], or [*os.LinkError]
// where there are two names, and match [fs.ErrNotExist] and its kin, the errno and the server's [Status]. The client's
// root acts as the root of a chroot: relative paths, absolute paths and absolute symbolic links all start there, and
// ".." stops there. Names are bytes. There is no umask: permissions reach the server as given.
//
// # The cache
//
// By default names and attributes are not cached, so with version 3 each name in a path costs a call. [Client.OpenRoot]
// and [Client.OpenEntry] avoid that walk.
// With [Config.Cache], Stat, Lstat and Readlink, and the directories and links on
// the way to any file, may be as old as the cache's lifetimes. An open, a ReadFile or a change still checks the file
// itself with the server. Listings and [Handles] never use the cache, rights are kept for each credential, and the
// client's own changes show at once. The cache holds up to 131,072 files and no data, and starts again when it is full.
//
// # Handles
//
// [Client.Handles] gives the protocol's own procedures, which name files by [Handle]. A file system that keeps its
// own cache feeds it from [Handles.Observe], gets a [File] for the data from [Handles.Open], and gives each request
// its context with [File.WithContext].
//
// # Credentials
//
// Calls carry [Config.Credential], unless their context comes from [WithCredential]. A File keeps the credential with
// which it was opened.
//
// # Reading and writing
//
// A large read goes straight into the caller's buffer, several READs at a time. Small sequential reads are served
// from read-ahead, which starts at 128 KiB and grows with what has been read: reading a range fetches at most twice
// its bytes, plus 128 KiB. [File.WriteTo] reads ahead in full from the start. When the buffers run out, a reader takes
// those of files that are not being read.
//
// A write returns once the client has copied it. The client keeps the data until the server has it on stable
// storage, and sends it again if the server restarts first. So check the error of [File.Close] or [File.Sync]: only
// nil from one of them means that the data is safe. Another client sees the data from then on; this one, at once.
//
// A file that is removed while it is open gives ESTALE, unless a server of version 4 keeps it until it is closed.
//
// # Locks and delegations
//
// With version 4, [File.Lock] takes a byte-range lock on the server, and a lock that the server takes away fails I/O with
// [ErrLockLost]. With [Config.Callbacks] the client also holds up to 8192 read delegations, under which it opens, closes and
// describes a file without a call, and yet sees another client's change at once.
//
// # Limits
//
//	A path, or a link's target    4096 bytes          ENAMETOOLONG
//	A name                        255 bytes           ENAMETOOLONG
//	Symbolic links in one path    40                  ELOOP
//	Levels below RemoveAll        2048                ENAMETOOLONG
//	Entries returned at once      4,194,304           EOVERFLOW; Entries has no limit
//	Data in one READ or WRITE     1 MiB               more takes several
//	Any other reply               64 KiB and headers  the call fails
//	Writes not yet stable         24 MiB              a write waits for a COMMIT
//	Read-ahead                    16 MiB              a read asks the server itself
//	Private buffers of copies     4096 of 64 KiB      ENOBUFS
//
// The last three are for the whole client, however many files are open, so by default it buffers at most 296 MiB of
// data. [Config.WriteBehind] and [Config.ReadAhead] set the first two of them. Their defaults allow 96 buffers each, so
// fewer bytes if transfers are small; a configured bound allows 4096, or more if it is over 1 GiB.
//
// Only [File.ReadFrom] and [File.WriteTo] take a private buffer, one each while they run, and only when so many run at
// once that the shared buffers are taken. A directory that is being read holds one page of entries.
package nfs
