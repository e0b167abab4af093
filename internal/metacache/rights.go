package metacache

import (
	"slices"

	"github.com/nfsrdma/nfsrdma/rpc"
)

// maxAccessEntries bounds the credentials that are remembered for each file.
const maxAccessEntries = 8

// An accessEntry is the server's answer to ACCESS for one credential.
type accessEntry struct {
	credential rpc.Credential
	rights     uint32
	asked      Instant
}

// Rights returns what the server lets a credential do to f. An answer lasts while f is known to be unchanged, but no
// longer than attributes can, because an export's rules and a server's groups change without a trace in the file.
func (f *File[H]) Rights(credential rpc.Credential) (rights uint32, cached bool) {
	_, most := f.lifetimes()
	for _, e := range f.access {
		if e.credential == credential && e.asked > f.RightsChangedAt && f.cache.Now()-e.asked < most {
			return e.rights, f.TimeLeft() > 0
		}
	}
	return 0, false
}

// SetRights takes in the answer to an ACCESS call made at asked.
func (f *File[H]) SetRights(credential rpc.Credential, rights uint32, asked Instant) {
	others := slices.DeleteFunc(f.access, func(e accessEntry) bool { return e.credential == credential })
	f.access = AppendBounded(others, accessEntry{credential, rights, asked}, maxAccessEntries)
}

// UpdateRights takes in a call made at asked that tested only some rights, and granted some of those. What is known of
// the other rights stays, and the whole is then as old as its oldest part.
func (f *File[H]) UpdateRights(credential rpc.Credential, tested, granted uint32, asked Instant) {
	if known, cached := f.Rights(credential); cached && known&^tested != 0 {
		i := slices.IndexFunc(f.access, func(e accessEntry) bool { return e.credential == credential })
		granted, asked = granted|known&^tested, min(asked, f.access[i].asked)
	}
	f.SetRights(credential, granted, asked)
}

// takeRights takes in the mode and the owners alone.
func (f *File[H]) takeRights(attr *Attr) {
	if !f.Attr.sameRights(attr) {
		f.Attr.Mode, f.Attr.UID, f.Attr.GID = attr.Mode, attr.UID, attr.GID
		f.forgetRights()
	}
}

func (f *File[H]) forgetRights() { f.access, f.RightsChangedAt = nil, f.cache.Now() }
