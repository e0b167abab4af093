package differential

// A difference is a way in which the mount departs from the kernel's client, by design or because FUSE leaves no
// choice. Its text is the first column of the table in docs/mounting.md.
type difference string

const (
	hiddenNames  difference = "The `.nfsXXXX` name of an unlinked open file is not listed"
	hiddenLinks  difference = "An unlinked open file has a link count of 0, not 1"
	hiddenRmdir  difference = "A directory that holds only unlinked open files can be removed"
	errorOnce    difference = "A write error that `close` has reported is not reported again to the next program"
	pidNamespace difference = "A caller outside the PID namespace of the mount's process has no supplementary groups"
)

// known gives the reason for each difference. A scenario shows each one, and fails once it is gone.
var known = map[difference]string{
	hiddenNames:  "FUSE reports a close only after it has returned, so the name would outlast the close",
	hiddenLinks:  "The hidden name is not counted, since it is not listed",
	hiddenRmdir:  "It lists as empty, so the hidden names move to its parent",
	errorOnce:    "The kernel's client then fails a `close` whose data did reach the server",
	pidNamespace: "FUSE does not pass the groups on, and such a caller has no entry in `/proc` to read them from",
}
