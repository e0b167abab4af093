package nfs

import (
	"context"

	"github.com/nfsrdma/nfsrdma/internal/nfs4client"
	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
	"github.com/nfsrdma/nfsrdma/rpc"
)

// Callbacks joins a client of version 4 to the backchannel of its transport: dial with its Backchannel, and then give it to
// [NewClient] in [Config.Callbacks]. It serves one client at a time. The zero value is ready to use.
type Callbacks struct{ backchannel nfs4client.Backchannel }

// Backchannel returns what to configure the transport with.
func (c *Callbacks) Backchannel() rpc.Backchannel { return c.backchannel.Config() }

func (c *Callbacks) v4() *nfs4client.Backchannel {
	if c == nil {
		return nil
	}
	return &c.backchannel
}

func (v v4) delegated(ctx context.Context, file Handle) (_ Attr, held bool) {
	known, held := v.session.Delegated(v.client.Credential(ctx), file.id)
	if !held {
		return Attr{}, false
	}
	attr, err := v.attrOf(&known.Attrs)
	return attr, err == nil
}

// delegatedRights is access without a call, if it reports known.
func (v v4) delegatedRights(ctx context.Context, file Handle) (_ Rights, known bool) {
	asked := v.askedAt()
	d, _ := v.session.Delegated(v.client.Credential(ctx), file.id)
	if d.HasRights {
		v.seeAttrs(file, &d.Attrs, asked)
	}
	return Rights(d.Rights) & allRights, d.HasRights
}

// openDelegated is openFile for reading without a call. It returns a nil open if that cannot be done.
func (v v4) openDelegated(ctx context.Context, file Handle) (Rights, *nfs4client.Open) {
	asked := v.askedAt()
	open, d := v.session.OpenDelegated(v.client.Credential(ctx), file.id, uint32(MayRead|MayExecute))
	if open != nil {
		v.seeAttrs(file, &d.Attrs, asked)
	}
	return Rights(d.Rights) & allRights, open
}

// beforeRename returns what must follow the RENAME: to give back the delegations of the files that had the two names.
// A RENAME does not say which those are, so finding out takes a call of its own.
func (v v4) beforeRename(ctx context.Context, names ...Name) (after func()) {
	if !v.session.HoldsDelegations() { // One may be granted meanwhile.
		return v.session.ReturnDelegations
	}
	x := compound{Compound: v.session.Begin(v.client.Credential(ctx)), v: v}
	defer x.End()
	for _, name := range names {
		x.PutFH(name.Dir.id)
		x.OpNamed(nfs4.OpLookup, name.Base)
		x.getFH()
	}
	if x.do(ctx) != nil {
		return v.session.ReturnDelegations
	}
	var files []Handle
	for range names {
		if file, err := x.handle(); err == nil {
			files = append(files, file)
		}
	}
	return func() {
		for _, file := range files {
			v.session.ReturnDelegation(file.id)
		}
	}
}
