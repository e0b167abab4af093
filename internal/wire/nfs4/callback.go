package nfs4

// The RPC program of callbacks (RFC 8881 §20). The client chooses its number, and CallbackProgram is the customary one.
// Beside NULL it has ProcCompound, whose reply begins with a CompoundRes.
const (
	CallbackProgram = 0x40000000
	CallbackVersion = 1
)

// A CallbackOp is the number of an operation of a callback.
type CallbackOp uint32

// The operations. The comment gives the type of the arguments. Only CB_SEQUENCE has a result.
const (
	CallbackGetattr    CallbackOp = 3  // the first, which is not coded here
	CallbackRecall     CallbackOp = 4  // RecallArgs
	CallbackRecallAny  CallbackOp = 8  // RecallAnyArgs
	CallbackSequence   CallbackOp = 11 // CallbackSequenceArgs, CallbackSequenceRes
	CallbackNotifyLock CallbackOp = 13 // NotifyLockArgs
	CallbackOffload    CallbackOp = 15 // the last, which is not coded here
	CallbackIllegal    CallbackOp = 10044
)

// CallbackArgs begins a callback. Count operations follow, each as its CallbackOp and then its arguments.
type CallbackArgs struct {
	Tag          []byte
	Minor, Count uint32
}

// Code encodes or decodes a.
func (a *CallbackArgs) Code(c *Coder) {
	c.Opaque(&a.Tag, MaxOpaque)
	c.Uint32(&a.Minor)
	c.unused() // The identifier of version 4.0.
	c.Uint32(&a.Count)
}

// CallbackSequenceArgs is the arguments of CB_SEQUENCE. It lists no referring calls, and passes over any that arrive.
type CallbackSequenceArgs struct{ SequenceArgs }

// Code encodes or decodes a.
func (a *CallbackSequenceArgs) Code(c *Coder) {
	const most, callSize = 64, 8
	a.SequenceArgs.Code(c)
	if c.In == nil {
		c.unused()
		return
	}
	for range c.In.Length(most) {
		c.In.Fixed(len(a.Session))
		c.In.Fixed(callSize * c.In.Length(most))
	}
}

// CallbackSequenceRes is the result of CB_SEQUENCE.
type CallbackSequenceRes struct {
	Session                                        SessionID
	Sequence, Slot, HighestSlot, TargetHighestSlot uint32
}

// Code encodes or decodes r.
func (r *CallbackSequenceRes) Code(c *Coder) {
	r.Session.Code(c)
	c.Uint32(&r.Sequence)
	c.Uint32(&r.Slot)
	c.Uint32(&r.HighestSlot)
	c.Uint32(&r.TargetHighestSlot)
}

// RecallArgs is the arguments of CB_RECALL.
type RecallArgs struct {
	Stateid  Stateid
	Truncate bool
	File     Handle
}

// Code encodes or decodes a.
func (a *RecallArgs) Code(c *Coder) {
	a.Stateid.Code(c)
	c.Bool(&a.Truncate)
	a.File.Code(c)
}

// RecallAnyArgs is the arguments of CB_RECALL_ANY. Bit 0 of Kinds stands for read delegations.
type RecallAnyArgs struct {
	Keep  uint32
	Kinds Bitmap
}

// Code encodes or decodes a.
func (a *RecallAnyArgs) Code(c *Coder) {
	c.Uint32(&a.Keep)
	a.Kinds.Code(c)
}

// NotifyLockArgs is the arguments of CB_NOTIFY_LOCK, which says that a lock may be free.
type NotifyLockArgs struct {
	File  Handle
	Owner LockOwner
}

// Code encodes or decodes a.
func (a *NotifyLockArgs) Code(c *Coder) {
	a.File.Code(c)
	a.Owner.code(c)
}
