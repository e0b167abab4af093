package check

import (
	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/reg"
)

// A check is one rule and the steps that test it. Its name lists its subjects, with commas between them.
type check struct {
	name, rule string
	scope      scope
	run        func(*trial)
}

// A scope says where a check applies. One that does not concern RDMA runs once for each version, with the mode Auto.
type scope uint8

const (
	v3 scope = 1 << iota
	v4
	v42
	rdma
	// frmr is for remote invalidation, which only a fast region survives.
	frmr
)

func (s scope) holds(version nfs.Version, mode reg.Mode) bool {
	lacking := map[nfs.Version]scope{nfs.Version3: v4 | v42, nfs.Version41: v3 | v42, nfs.Version42: v3}[version] |
		map[reg.Mode]scope{reg.Register: frmr}[mode]
	return s&lacking == 0 && (s&(rdma|frmr) == 0) == (mode == reg.Auto)
}

// The subjects, besides procedures and operations, on which later checks rely.
const (
	uninvited    = "no invalidation uninvited"
	invalidation = "remote invalidation"
	twoReads     = "two READs in one COMPOUND"
	readChunk    = "Read chunk"
	longCall     = "position-zero Read chunk"
	writeChunk   = "Write chunk"
	replyChunk   = "Reply chunk"
	oddRead      = "Read chunk of odd length"
	oddWrite     = "Write chunk of odd length"
	splitRead    = "Read chunk in segments"
	splitLong    = "position-zero Read chunk in segments"
	splitWrite   = "Write chunk in segments"
	splitReply   = "Reply chunk in segments"
)

// checks is in the order of running, in which each comes after those that it relies on.
var checks = []check{
	{"NULL", "RFC 1813 §3.3.0", v3, checkNull},
	{"GETATTR", "RFC 1813 §3.3.1", v3, checkGetattr},
	{"LOOKUP", "RFC 1813 §3.3.3", v3, checkLookup},
	{"ACCESS", "RFC 1813 §3.3.4", v3, checkAccess},
	{"CREATE", "RFC 1813 §3.3.8", v3, checkCreate},
	{"SETATTR", "RFC 1813 §3.3.2", v3, checkSetattr},
	{"WRITE", "RFC 1813 §3.3.7", v3, checkWrite},
	{"READ", "RFC 1813 §3.3.6", v3, checkRead},
	{"COMMIT", "RFC 1813 §3.3.21", v3, checkCommit},
	{"MKDIR", "RFC 1813 §3.3.9", v3, checkMake(nfs4.TypeDir)},
	{"MKNOD", "RFC 1813 §3.3.11", v3, checkMake(nfs4.TypeFIFO)},
	{"SYMLINK", "RFC 1813 §3.3.10", v3, checkSymlink},
	{"READLINK", "RFC 1813 §3.3.5", v3, checkTarget(shape{}, shape{})},
	{"REMOVE", "RFC 1813 §3.3.12", v3, checkRemove},
	{"RMDIR", "RFC 1813 §3.3.13", v3, checkRmdir},
	{"RENAME", "RFC 1813 §3.3.14", v3, checkRename},
	{"LINK", "RFC 1813 §3.3.15", v3, checkLink},
	{"READDIR", "RFC 1813 §3.3.16", v3, checkReaddir(false)},
	{"READDIR within its count", "RFC 1813 §3.3.16", v3, checkReaddirCount},
	{"READDIRPLUS", "RFC 1813 §3.3.17", v3, checkReaddir(true)},
	{"FSSTAT", "RFC 1813 §3.3.18", v3, checkFsstat},
	{"FSINFO", "RFC 1813 §3.3.19", v3, checkFsinfo},
	{"PATHCONF", "RFC 1813 §3.3.20", v3, checkPathconf},

	{"NULL", "RFC 8881 §16.1", v4, checkNull},
	{"EXCHANGE_ID, CREATE_SESSION, SEQUENCE, RECLAIM_COMPLETE", "RFC 8881 §18.35, 36, 46, 51", v4, checkSession},
	{"DESTROY_SESSION, DESTROY_CLIENTID", "RFC 8881 §18.37, 50", v4, checkDestroy},
	{"BIND_CONN_TO_SESSION", "RFC 8881 §18.34", v4, checkBind},
	{"PUTFH, GETFH", "RFC 8881 §18.19, 8", v4, checkHandles},
	{"SAVEFH, RESTOREFH", "RFC 8881 §18.28, 27", v4, checkSavedHandle},
	{"PUTROOTFH", "RFC 8881 §18.21", v4, checkRootHandle},
	{"GETATTR", "RFC 8881 §18.7", v4, checkGetattr},
	{"VERIFY, NVERIFY", "RFC 8881 §18.31, 15", v4, checkVerify},
	{"LOOKUP", "RFC 8881 §18.13", v4, checkLookup},
	{"LOOKUPP", "RFC 8881 §18.14", v4, checkLookupParent},
	{"ACCESS", "RFC 8881 §18.1", v4, checkAccess},
	{"OPEN", "RFC 8881 §18.16", v4, checkCreate},
	{"SETATTR", "RFC 8881 §18.30", v4, checkSetattr},
	{"WRITE", "RFC 8881 §18.32", v4, checkWrite},
	{"READ", "RFC 8881 §18.22", v4, checkRead},
	{twoReads, "RFC 8881 §16.2.3, §18.22", v4, checkTwoReads(shape{})},
	{"CLOSE", "RFC 8881 §18.2", v4, checkClose},
	{"COMMIT", "RFC 8881 §18.3", v4, checkCommit},
	{"CREATE", "RFC 8881 §18.4", v4, checkMake(nfs4.TypeDir)},
	{"READLINK", "RFC 8881 §18.24", v4, checkTarget(shape{}, shape{})},
	{"REMOVE", "RFC 8881 §18.25", v4, checkRmdir},
	{"RENAME", "RFC 8881 §18.26", v4, checkRename},
	{"LINK", "RFC 8881 §18.9", v4, checkLink},
	{"READDIR", "RFC 8881 §18.23", v4, checkReaddir(false)},
	{"READDIR within its count", "RFC 8881 §18.23", v4, checkReaddirCount},
	{"LOCK, LOCKT, LOCKU", "RFC 8881 §18.10, 11, 12", v4, checkLocks},
	{"TEST_STATEID, FREE_STATEID", "RFC 8881 §18.48, 38", v4, checkStateids},
	{"CB_RECALL, DELEGRETURN", "RFC 8881 §20.2, §18.6", v4, checkRecall},
	{"CB_NOTIFY_LOCK", "RFC 8881 §20.11", v4, checkLockNotice},
	{"resent RENAME runs once", "RFC 8881 §2.10.6", v4, checkReplay},
	{"ALLOCATE", "RFC 7862 §15.1", v42, checkAllocate},
	{"DEALLOCATE", "RFC 7862 §15.4", v42, checkDeallocate},
	{"SEEK", "RFC 7862 §15.11", v42, checkSeek},
	{"COPY", "RFC 7862 §15.2", v42, checkCopy},
	{"SETXATTR, GETXATTR, LISTXATTRS, REMOVEXATTR", "RFC 8276 §8.4", v42, checkXattrs},

	{"a grant is never zero", "RFC 8166 §3.3.1", rdma, checkGrant},
	{"all credits at once", "RFC 8166 §3.3.1", rdma, checkCredits},
	{"private data", "RFC 8797 §4", rdma, checkPrivateData},
	{uninvited, "RFC 8797 §4.1", frmr, checkUninvited},
	{readChunk, "RFC 8166 §3.4.5", rdma, checkSending(shape{read: 1}, evenSizes...)},
	{oddRead, "RFC 8166 §3.4.5.2", rdma, checkSending(shape{read: 1}, oddSizes...)},
	{"Read chunk with its pad", "RFC 8166 §3.4.5.2", rdma, checkSending(shape{read: 1, padded: true}, oddSizes...)},
	{splitRead, "RFC 8166 §3.4.5", rdma, checkSending(shape{read: 3}, 1024, 8196)},
	{longCall, "RFC 8166 §3.5.3", rdma, checkSending(shape{long: 1}, 1, 4096, 8195)},
	{splitLong, "RFC 8166 §3.5.3", rdma, checkSending(shape{long: 3}, 1024, 8195)},
	{"position-zero and Read chunk together", "RFC 8267 §6.4.2", rdma | v4, checkSending(shape{long: 1, read: 1}, 8196)},
	{writeChunk, "RFC 8166 §3.4.6", rdma, checkFetching(byWriteChunk(1), evenSizes...)},
	{oddWrite, "RFC 8166 §3.4.6.2", rdma, checkOddWriteChunk},
	{splitWrite, "RFC 8166 §3.4.6", rdma, checkFetching(byWriteChunk(3), 1024, 8196)},
	{"Write chunk partly used", "RFC 8166 §3.4.6", rdma, checkShortWriteChunk},
	{"Write chunk unused", "RFC 8166 §4.3.2.2", rdma, checkUnusedWriteChunk},
	{"two READs and one Write chunk", "RFC 8267 §6.4.1", rdma | v4, checkTwoReads(shape{write: room{200, 1}})},
	{replyChunk, "RFC 8166 §3.5.3", rdma, checkFetching(byReplyChunk(1), 8193, 8196)},
	{splitReply, "RFC 8166 §3.5.3", rdma, checkFetching(byReplyChunk(3), 8193, 8196)},
	{"Reply chunk for a short reply", "RFC 8166 §4.3.3", rdma, checkSpareReplyChunk},
	{"listing by Reply chunk", "RFC 8267 §3", rdma, checkListingByReplyChunk},
	{"16 segments in each chunk", "RFC 8267 §6.4.2", rdma | v4, checkSixteenSegments},
	{"SYMLINK by Read chunk", "RFC 8267 §4", rdma | v3, relyingOn(oddRead, checkTarget(shape{read: 1}, shape{}))},
	{"CREATE of a link by Read chunk", "RFC 8267 §6.1", rdma | v4, relyingOn(oddRead, checkTarget(shape{read: 1}, shape{}))},
	{"READLINK by Write chunk", "RFC 8267 §4", rdma | v3, relyingOn(oddWrite, checkTarget(shape{}, shape{write: room{4096, 1}}))},
	{"READLINK by Write chunk", "RFC 8267 §6.1", rdma | v4, relyingOn(oddWrite, checkTarget(shape{}, shape{write: room{4096, 1}}))},
	{"calls at the inline threshold", "RFC 8166 §3.3.2", rdma, checkFullCall},
	{"replies at the inline threshold", "RFC 8166 §3.3.2", rdma, checkFullReply},
	{"client with small Receives", "RFC 8797 §4.2", rdma, checkSmallReceives(false)},
	{"client without private data", "RFC 8797 §5.1", rdma, checkSmallReceives(true)},
	{invalidation, "RFC 8797 §4.1", frmr, checkInvalidation},
	{"remote invalidation is announced", "RFC 8797 §4.1", frmr, checkInvalidationAnnounced},
	{"READ resent after a cut", "RFC 8166 §4.5.5", rdma | v3, checkResentRead},
	{"resent REMOVE runs once", "RFC 1813 §4.5", rdma | v3, checkDuplicateCache},
	{"largest chunks", "RFC 8166 §3.4.5, 6", rdma, checkLargest},
}
