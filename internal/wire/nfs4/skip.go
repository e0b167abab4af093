package nfs4

import "github.com/nfsrdma/nfsrdma/internal/wire/xdr"

// SkipArgs decodes the arguments of op and drops them. Those of WRITE end before its data. For an operation that is
// unknown, or that sets up or ends a session, it fails the decoding.
func SkipArgs(op Op, in *Coder) {
	var args interface{ Code(*Coder) }
	switch op {
	case OpGetFH, OpLookupP, OpPutRootFH, OpReadlink, OpRestoreFH, OpSaveFH:
		return
	case OpLink, OpLookup, OpRemove, OpGetXattr, OpRemoveXattr:
		args = new(Name)
	case OpVerify, OpNVerify:
		args = new(Attrs)
	case OpAllocate, OpDeallocate:
		args = new(RangeArgs)
	case OpDelegReturn, OpFreeStateid:
		args = new(Stateid)
	case OpAccess:
		args = new(AccessArgs)
	case OpClose:
		args = new(CloseArgs)
	case OpCommit:
		args = new(CommitArgs)
	case OpCopy:
		args = new(CopyArgs)
	case OpCreate:
		args = new(CreateArgs)
	case OpGetattr:
		args = new(Bitmap)
	case OpListXattrs:
		args = new(ListXattrsArgs)
	case OpLock:
		args = new(LockArgs)
	case OpLockT:
		args = new(LockTestArgs)
	case OpLockU:
		args = new(UnlockArgs)
	case OpTestStateid:
		args = new(TestStateidArgs)
	case OpRead:
		args = new(ReadArgs)
	case OpReaddir:
		args = new(ReaddirArgs)
	case OpReclaimComplete:
		args = new(ReclaimCompleteArgs)
	case OpRename:
		args = new(RenameArgs)
	case OpSeek:
		args = new(SeekArgs)
	case OpSetattr:
		args = new(SetattrArgs)
	case OpSetXattr:
		args = new(SetXattrArgs)
	case OpPutFH:
		args = new(Handle)
	case OpOpen:
		args = new(OpenArgs)
	case OpSequence:
		args = new(SequenceArgs)
	case OpWrite:
		args = new(WriteArgs)
	default:
		in.In.Fail(xdr.ErrBadValue)
		return
	}
	args.Code(in)
}
