package nfs4

// A Stateid names an open, a delegation or the locks of one owner. The zero value is the anonymous one, for I/O without an open (RFC 8881 §8.2.3).
type Stateid struct {
	// Seq counts the changes to the state. Zero means the latest.
	Seq   uint32
	Other [12]byte
}

// Code encodes or decodes s.
func (s *Stateid) Code(c *Coder) {
	c.Uint32(&s.Seq)
	c.fixed(s.Other[:])
}

// CurrentStateid stands for the one that an earlier operation of the same COMPOUND returned.
var CurrentStateid = Stateid{Seq: 1}

// A Share is the access that an OPEN asks for.
type Share uint32

// The bits of a Share. WantNoDelegation keeps Linux from granting one unasked.
const (
	ShareRead          Share = 1
	ShareWrite         Share = 2
	WantReadDelegation Share = 0x100
	WantNoDelegation   Share = 0x400
)

// A CreateMode says what an OPEN that creates does if the name exists.
type CreateMode uint32

// The modes. Exclusive is EXCLUSIVE4_1.
const (
	Unchecked CreateMode = 0
	Guarded   CreateMode = 1
	Exclusive CreateMode = 3
)

// A Claim says how an OPEN names its file.
type Claim uint32

// The claims: a name in the current directory, the current file as it was open before a restart, the current file, and the
// current file as it is open under a delegation.
const (
	ClaimNull       Claim = 0
	ClaimPrevious   Claim = 1
	ClaimFH         Claim = 4
	ClaimDelegation Claim = 5
)

// OpenArgs is the arguments of OPEN (RFC 8881 §18.16).
type OpenArgs struct {
	Access, Deny Share
	Client       ClientID
	Owner        []byte
	// Mode and Attrs count only with Create, and Verifier only with Exclusive.
	Create   bool
	Mode     CreateMode
	Verifier uint64
	Attrs    Attrs
	Claim    Claim
	// Name counts only with ClaimNull, and Delegation only with ClaimDelegation.
	Name       Name
	Delegation Stateid
}

// Code encodes or decodes a.
func (a *OpenArgs) Code(c *Coder) {
	c.unused() // The sequence number of version 4.0.
	word(c, &a.Access)
	word(c, &a.Deny)
	a.Client.Code(c)
	c.Opaque(&a.Owner, MaxOpaque)
	if c.Bool(&a.Create); a.Create {
		if word(c, &a.Mode); a.Mode == Exclusive {
			c.Uint64(&a.Verifier)
		}
		c.require(a.Mode <= Guarded || a.Mode == Exclusive)
		a.Attrs.Code(c)
	}
	switch word(c, &a.Claim); a.Claim {
	case ClaimNull:
		a.Name.Code(c)
	case ClaimPrevious:
		c.constant(uint32(DelegateNone))
	case ClaimDelegation:
		a.Delegation.Code(c)
	default:
		c.require(a.Claim == ClaimFH)
	}
}

// A DelegationType says what an OPEN has granted beside the open.
type DelegationType uint32

// The types. DelegateNoneExt comes with a reason.
const (
	DelegateNone DelegationType = iota
	DelegateRead
	DelegateWrite
	DelegateNoneExt
)

// OpenRes is the result of OPEN.
type OpenRes struct {
	Stateid    Stateid
	Dir        ChangeInfo
	Flags      uint32
	AttrsSet   Bitmap
	Delegation DelegationType
	// These count only with DelegateRead and DelegateWrite. Recalled asks for the delegation back at once.
	DelegationStateid Stateid
	Recalled          bool
}

// Code encodes or decodes r.
func (r *OpenRes) Code(c *Coder) {
	r.Stateid.Code(c)
	r.Dir.Code(c)
	c.Uint32(&r.Flags)
	r.AttrsSet.Code(c)
	switch word(c, &r.Delegation); r.Delegation {
	case DelegateRead, DelegateWrite:
		r.DelegationStateid.Code(c)
		c.Bool(&r.Recalled)
		skipDelegationTerms(c, r.Delegation)
	case DelegateNoneExt:
		const contention, resource = 1, 2 // These reasons say whether the server will offer one later.
		var why uint32
		if c.Uint32(&why); why == contention || why == resource {
			c.unused()
		}
	default:
		c.require(r.Delegation == DelegateNone)
	}
}

func skipDelegationTerms(c *Coder, kind DelegationType) {
	if kind == DelegateWrite {
		c.unused() // The limit on space, which has two words in either of its forms.
		c.Uint64(new(uint64))
	}
	c.unused() // The type, flags, rights and principal of an ACE.
	c.unused()
	c.unused()
	c.Opaque(new([]byte), MaxOpaque)
}

// CloseArgs is the arguments of CLOSE.
type CloseArgs struct{ Stateid Stateid }

// Code encodes or decodes a.
func (a *CloseArgs) Code(c *Coder) {
	c.unused() // The sequence number of version 4.0.
	a.Stateid.Code(c)
}
