package metacache

import "slices"

// This file tells the changes that the client's own writes make to a file's attributes from those of another client.

// maxEarlyReplies is more than the WRITEs that a file has in flight.
const maxEarlyReplies = 64

type ownWrites struct {
	unflushed bool  // Some data may not have reached the server.
	end       int64 // the least length of the file, where its attributes may not show that yet
	// early holds the replies that do not follow from the attributes. Each has overtaken another reply, or else
	// another client has changed the file, which the next GETATTR then shows.
	early []Update
}

// Size returns the length of the file, with all that this client has written.
func (f *File[H]) Size() int64 { return max(f.Attr.Size, f.writes.end) }

// Wrote notes that the client has accepted a write that reaches end.
func (f *File[H]) Wrote(end int64) { f.writes.unflushed, f.writes.end = true, max(f.writes.end, end) }

// WriteFailed notes that some of what was written will never reach the server.
func (f *File[H]) WriteFailed() {
	f.writes.end = f.cache.UnflushedEnd(f.Handle)
	f.Expire()
}

// Unflushed reports whether some of what was written may not have reached the server.
func (f *File[H]) Unflushed() bool {
	f.NoteFlush()
	return f.writes.unflushed
}

// NoteFlush checks whether the writes are over. Call it before asking for the attributes, since an answer counts in
// full only if that was known by then.
func (f *File[H]) NoteFlush() {
	if f.writes.unflushed && f.cache.UnflushedEnd(f.Handle) == 0 {
		f.writes.unflushed, f.writes.early = false, nil
		f.Expire()
	}
}

// AbsorbWrite takes in the reply to a WRITE or a COMMIT, and reports whether that may hide another client's change.
// It may if the reply does not say what the file was like before, as those of Linux do not.
func (f *File[H]) AbsorbWrite(u Update) (mayHideChange bool) {
	switch {
	case u.After == nil:
	case u.Before == nil:
		if order := u.After.Ctime.Compare(f.Attr.Ctime); order > 0 || order == 0 && u.After.Size >= f.Attr.Size {
			f.takeOwnChange(u.After)
		}
		return true
	default:
		early := AppendBounded(f.writes.early, u, maxEarlyReplies)
		follows := func(u Update) bool { return f.Attr.has(*u.Before) }
		for i := slices.IndexFunc(early, follows); i >= 0; i = slices.IndexFunc(early, follows) {
			f.takeOwnChange(early[i].After)
			early = slices.Delete(early, i, i+1)
		}
		f.writes.early = early
	}
	return false
}

func (f *File[H]) takeOwnChange(attr *Attr) {
	f.takeRights(attr)
	f.Attr = *attr
}
