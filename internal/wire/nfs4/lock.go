package nfs4

// A LockType says whether a lock is shared or exclusive.
type LockType uint32

// The types. The last two tell the server that the client will wait.
const (
	ReadLock LockType = iota + 1
	WriteLock
	ReadLockWait
	WriteLockWait
)

// Exclusive reports whether t is a lock for writing.
func (t LockType) Exclusive() bool { return t == WriteLock || t == WriteLockWait }

func (t *LockType) code(c *Coder) {
	word(c, t)
	c.require(ReadLock <= *t && *t <= WriteLockWait)
}

// ToEnd is the length of a lock that reaches to the end of the file, however that grows.
const ToEnd = 1<<64 - 1

// A LockRange is the bytes of a lock.
type LockRange struct{ Offset, Length uint64 }

// RangeOf returns the range from first to last, both included.
func RangeOf(first, last uint64) LockRange {
	if last == ToEnd {
		return LockRange{first, ToEnd}
	}
	return LockRange{first, last - first + 1}
}

// Last returns the last byte of r. It is not valid if r is empty or overflows (RFC 8881 §18.10.3).
func (r LockRange) Last() (last uint64, valid bool) {
	if r.Length == ToEnd {
		return ToEnd, true
	}
	return r.Offset + r.Length - 1, r.Length > 0 && r.Length <= ToEnd-r.Offset
}

func (r *LockRange) code(c *Coder) {
	c.Uint64(&r.Offset)
	c.Uint64(&r.Length)
}

// A LockOwner is who holds a lock. The locks of one owner never conflict.
type LockOwner struct {
	Client ClientID
	Owner  []byte
}

func (o *LockOwner) code(c *Coder) {
	o.Client.Code(c)
	c.Opaque(&o.Owner, MaxOpaque)
}

// LockArgs is the arguments of LOCK (RFC 8881 §18.10).
type LockArgs struct {
	Type    LockType
	Reclaim bool
	Range   LockRange
	// With NewOwner, Stateid is that of an open and Owner counts. Otherwise it is that of the owner's locks.
	NewOwner bool
	Stateid  Stateid
	Owner    LockOwner
}

// Code encodes or decodes a.
func (a *LockArgs) Code(c *Coder) {
	a.Type.code(c)
	c.Bool(&a.Reclaim)
	a.Range.code(c)
	if c.Bool(&a.NewOwner); a.NewOwner {
		c.unused() // The sequence numbers, here and below, are those of version 4.0.
	}
	a.Stateid.Code(c)
	if c.unused(); a.NewOwner {
		a.Owner.code(c)
	}
}

// LockDenied follows the status ErrDenied of LOCK and LOCKT. It is a lock that is in the way.
type LockDenied struct {
	Range LockRange
	Type  LockType
	Owner LockOwner
}

// Code encodes or decodes d.
func (d *LockDenied) Code(c *Coder) {
	d.Range.code(c)
	d.Type.code(c)
	d.Owner.code(c)
}

// LockTestArgs is the arguments of LOCKT.
type LockTestArgs struct {
	Type  LockType
	Range LockRange
	Owner LockOwner
}

// Code encodes or decodes a.
func (a *LockTestArgs) Code(c *Coder) {
	a.Type.code(c)
	a.Range.code(c)
	a.Owner.code(c)
}

// UnlockArgs is the arguments of LOCKU. Type has no meaning, but must be valid.
type UnlockArgs struct {
	Type    LockType
	Stateid Stateid
	Range   LockRange
}

// Code encodes or decodes a.
func (a *UnlockArgs) Code(c *Coder) {
	a.Type.code(c)
	c.unused() // The sequence number of version 4.0.
	a.Stateid.Code(c)
	a.Range.code(c)
}

// TestStateidArgs is the arguments of TEST_STATEID, for one stateid.
type TestStateidArgs struct{ Stateid Stateid }

// Code encodes or decodes a.
func (a *TestStateidArgs) Code(c *Coder) {
	c.constant(1)
	a.Stateid.Code(c)
}

// TestStateidRes is its result.
type TestStateidRes struct{ Status Status }

// Code encodes or decodes r.
func (r *TestStateidRes) Code(c *Coder) {
	c.constant(1)
	word(c, &r.Status)
}
