package nfs4

import "strconv"

// The RPC program. Beside NULL it has one procedure.
const (
	Program      = 100003
	Version      = 4
	ProcCompound = 1
)

// Limits on what is decoded. MaxHandle and MaxOpaque are the RFC's. MaxName leaves it to a server to refuse a long name,
// and the others are those of Linux.
const (
	MaxHandle = 128
	MaxOpaque = 1024
	MaxName   = 4096
	MaxPath   = 4096
	MaxXattr  = 64 << 10
)

// An Op is the number of an operation.
type Op uint32

// The operations. The comment gives the types of the arguments and of the result, with "-" for none.
const (
	OpAccess          Op = 3     // AccessArgs, AccessRes
	OpClose           Op = 4     // CloseArgs, Stateid
	OpCommit          Op = 5     // CommitArgs, Verifier
	OpCreate          Op = 6     // CreateArgs, CreateRes
	OpDelegReturn     Op = 8     // Stateid, -
	OpGetattr         Op = 9     // Bitmap, Attrs
	OpGetFH           Op = 10    // -, Handle
	OpLink            Op = 11    // Name, ChangeInfo
	OpLock            Op = 12    // LockArgs, Stateid
	OpLockT           Op = 13    // LockTestArgs, -
	OpLockU           Op = 14    // UnlockArgs, Stateid
	OpLookup          Op = 15    // Name, -
	OpLookupP         Op = 16    // -, -
	OpNVerify         Op = 17    // Attrs, -
	OpOpen            Op = 18    // OpenArgs, OpenRes
	OpPutFH           Op = 22    // Handle, -
	OpPutRootFH       Op = 24    // -, -
	OpRead            Op = 25    // ReadArgs, ReadRes
	OpReaddir         Op = 26    // ReaddirArgs, Verifier and then Entry after Entry
	OpReadlink        Op = 27    // -, Name
	OpRemove          Op = 28    // Name, ChangeInfo
	OpRename          Op = 29    // RenameArgs, RenameRes
	OpRestoreFH       Op = 31    // -, -
	OpSaveFH          Op = 32    // -, -
	OpSetattr         Op = 34    // SetattrArgs, Bitmap, which follows any status
	OpVerify          Op = 37    // Attrs, -
	OpWrite           Op = 38    // WriteArgs, WriteRes
	OpBindConn        Op = 41    // BindConn, BindConn
	OpExchangeID      Op = 42    // ExchangeIDArgs, ExchangeIDRes
	OpCreateSession   Op = 43    // CreateSessionArgs, CreateSessionRes
	OpDestroySession  Op = 44    // SessionID, -
	OpFreeStateid     Op = 45    // Stateid, -
	OpSequence        Op = 53    // SequenceArgs, SequenceRes
	OpTestStateid     Op = 55    // TestStateidArgs, TestStateidRes
	OpDestroyClientID Op = 57    // ClientID, -
	OpReclaimComplete Op = 58    // ReclaimCompleteArgs, -
	OpAllocate        Op = 59    // RangeArgs, -
	OpCopy            Op = 60    // CopyArgs, CopyRes
	OpDeallocate      Op = 62    // RangeArgs, -
	OpSeek            Op = 69    // SeekArgs, SeekRes
	OpGetXattr        Op = 72    // Name, XattrValue
	OpSetXattr        Op = 73    // SetXattrArgs, ChangeInfo
	OpListXattrs      Op = 74    // ListXattrsArgs, ListXattrsRes
	OpRemoveXattr     Op = 75    // Name, ChangeInfo
	OpIllegal         Op = 10044 // -, -

	// NumOps is more than every operation but OpIllegal.
	NumOps = OpRemoveXattr + 1
)

var opNames = [NumOps]string{
	OpAccess: "ACCESS", OpClose: "CLOSE", OpCommit: "COMMIT", OpCreate: "CREATE", OpDelegReturn: "DELEGRETURN",
	OpGetattr: "GETATTR", OpGetFH: "GETFH", OpLink: "LINK", OpLookup: "LOOKUP", OpLookupP: "LOOKUPP",
	OpNVerify: "NVERIFY", OpOpen: "OPEN", OpPutFH: "PUTFH", OpPutRootFH: "PUTROOTFH", OpRead: "READ",
	OpReaddir: "READDIR", OpReadlink: "READLINK", OpRemove: "REMOVE", OpRename: "RENAME", OpRestoreFH: "RESTOREFH",
	OpSaveFH: "SAVEFH", OpSetattr: "SETATTR", OpVerify: "VERIFY", OpWrite: "WRITE", OpExchangeID: "EXCHANGE_ID",
	OpCreateSession: "CREATE_SESSION", OpDestroySession: "DESTROY_SESSION", OpFreeStateid: "FREE_STATEID",
	OpSequence: "SEQUENCE", OpDestroyClientID: "DESTROY_CLIENTID", OpReclaimComplete: "RECLAIM_COMPLETE",
	OpAllocate: "ALLOCATE", OpCopy: "COPY", OpDeallocate: "DEALLOCATE", OpSeek: "SEEK", OpGetXattr: "GETXATTR",
	OpSetXattr: "SETXATTR", OpListXattrs: "LISTXATTRS", OpRemoveXattr: "REMOVEXATTR",
	OpLock: "LOCK", OpLockT: "LOCKT", OpLockU: "LOCKU", OpBindConn: "BIND_CONN_TO_SESSION", OpTestStateid: "TEST_STATEID",
}

// Known reports whether op is one of this package's operations, other than OpIllegal.
func (op Op) Known() bool { return op < NumOps && opNames[op] != "" }

func (op Op) String() string {
	if !op.Known() {
		return "operation " + strconv.FormatUint(uint64(op), 10)
	}
	return opNames[op]
}

// HasResult reports whether anything follows the status of op when it succeeds.
func (op Op) HasResult() bool {
	switch op {
	case OpDelegReturn, OpLookup, OpLookupP, OpNVerify, OpPutFH, OpPutRootFH, OpRestoreFH, OpSaveFH, OpVerify,
		OpDestroySession, OpFreeStateid, OpDestroyClientID, OpReclaimComplete, OpAllocate, OpDeallocate, OpLockT, OpIllegal:
		return false
	default:
		return true
	}
}

// Modifies reports whether op changes the file system, which OPEN does only if it creates.
func (op Op) Modifies() bool {
	switch op {
	case OpCreate, OpLink, OpRemove, OpRename, OpSetattr, OpWrite, OpAllocate, OpCopy, OpDeallocate, OpSetXattr,
		OpRemoveXattr:
		return true
	default:
		return false
	}
}

// CompoundArgs begins a call. Count operations follow, each as its Op and then its arguments.
type CompoundArgs struct {
	Tag          []byte
	Minor, Count uint32
}

// Code encodes or decodes a.
func (a *CompoundArgs) Code(c *Coder) {
	c.Opaque(&a.Tag, MaxOpaque)
	c.Uint32(&a.Minor)
	c.Uint32(&a.Count)
}

// CompoundRes begins a reply. Count results follow, each as its Op, its Status and then the rest. All but the last have
// succeeded, and Status is that of the last.
type CompoundRes struct {
	Status Status
	Tag    []byte
	Count  uint32
}

// Code encodes or decodes r.
func (r *CompoundRes) Code(c *Coder) {
	word(c, &r.Status)
	c.Opaque(&r.Tag, MaxOpaque)
	c.Uint32(&r.Count)
}
