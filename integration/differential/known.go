package differential

// A difference is a way in which the mount departs from the kernel's client, by design or because FUSE leaves no
// choice. Its text is the first column of the table in docs/mounting.md.
type difference string

const (
	hiddenNames difference = "The `.nfsXXXX` name of an unlinked open file is not listed"
	hiddenLinks difference = "An unlinked open file has a link count of 0, not 1"
	hiddenRmdir difference = "A directory that holds only unlinked open files can be removed"
	errorOnce   difference = "A write error that `close` has reported is not reported again to the next program"
	localRights difference = "With `allow_other`, `access`, `chdir` and opening a special file ignore `root_squash` " +
		"and the limit of 16 groups"
	refusalFirst difference = "With `allow_other`, a change to a directory that the caller may not write to " +
		"gives EACCES before any other error"
	typeFirst difference = "With `allow_other`, a squashed root that may not search a directory gets EISDIR, not EACCES, " +
		"from `unlink` of a subdirectory that another user has looked up"
	specialModes   difference = "Without `allow_other`, the mode of a FIFO, socket or device does not keep the user out"
	directAppend   difference = "A file can be opened with both `O_APPEND` and `O_DIRECT`"
	specialExec    difference = "`access` with `X_OK` on a FIFO, socket or device follows its mode"
	unsearchable   difference = "With `allow_other`, `access` with `W_OK` succeeds on a directory that has `w` but no `x`"
	noACLErrno     difference = "With `allow_other` and no NFSACL, reading the access ACL gives ENODATA, not EOPNOTSUPP"
	sameLength     difference = "`truncate` to the length that a file already has sets its modification time"
	pidNamespace   difference = "A caller outside the PID namespace of the mount's process has no supplementary groups"
	localLocks     difference = "With version 4, `nolock` and `local_lock=` keep locks local"
	lateUnlock     difference = "With version 4, the last `close` releases `flock` and open-file-description locks only just after it returns"
	ofdHolder      difference = "With version 4, `F_GETLK` gives a process ID, not -1, for an open-file-description lock"
	noNFS4ACL      difference = "With version 4, there is no attribute `system.nfs4_acl`"
	emptyTrunc     difference = "With version 4, `O_TRUNC` on an empty file sets its modification time"
	readOnlyTrunc  difference = "With version 4, `O_TRUNC` works together with `O_RDONLY`"
	aclChangeErrno difference = "With version 4, a change to a POSIX ACL does not always give EOPNOTSUPP"
)

// known gives the reason for each difference. A scenario shows each one, and fails once it is gone.
var known = map[difference]string{
	hiddenNames:    "FUSE reports a close only after it has returned, so the name would outlast the close",
	hiddenLinks:    "The hidden name is not counted, since it is not listed",
	hiddenRmdir:    "It lists as empty, so the hidden names move to its parent",
	errorOnce:      "The kernel's client then fails a `close` whose data did reach the server",
	localRights:    "FUSE decides these from the mode and the ACL, and does not ask the mount's process",
	refusalFirst:   "FUSE checks that right first, and the kernel's client leaves it to the server",
	typeFirst:      "To refuse the lookup would detach the mounts below that subdirectory, so FUSE sees its type first",
	specialModes:   "FUSE opens these without asking the mount's process",
	directAppend:   "The kernel's client refuses the pair with EINVAL, but here it works like any other append",
	specialExec:    "The kernel's client always refuses it, but with `allow_other` FUSE decides it without asking",
	unsearchable:   "Linux's server asks for both, and FUSE decides it from the `w` alone, as on a local disk",
	noACLErrno:     "FUSE's own check of rights reads it in the same way, and fails on any other error",
	sameLength:     "FUSE asks for it in the same way as for `O_TRUNC`, which must set the time",
	pidNamespace:   "FUSE does not pass the groups on, and such a caller has no entry in `/proc` to read them from",
	localLocks:     "nfs(5) says so, but the kernel's client obeys them only with version 3",
	lateUnlock:     "FUSE reports that close only then, so another machine may still find them held",
	ofdHolder:      "FUSE does not tell the mount's process which kind a lock is",
	noNFS4ACL:      "The mount passes on only the attributes in `user.`; the server still obeys the ACL",
	emptyTrunc:     "POSIX asks for that, and the kernel's client does it only with version 3",
	readOnlyTrunc:  "It does on a local disk, but the kernel's client gives EACCES",
	aclChangeErrno: "FUSE first checks the file's owner and type, and may answer without asking the mount's process",
}
