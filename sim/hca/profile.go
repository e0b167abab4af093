package hca

import (
	"runtime"

	"github.com/nfsrdma/nfsrdma/verbs"
)

const pageSize = 4096

// An OverflowPolicy says which queue pairs fail when a completion queue overflows.
type OverflowPolicy uint8

// The policies.
const (
	// FailAdding fails only the queue pairs that try to add an entry to the full queue.
	FailAdding OverflowPolicy = iota
	// FailSharing fails every queue pair that uses the queue, and the queue takes no entry again.
	FailSharing
)

// A Profile is a kind of adapter. Start from one of the functions that return one, and change what the test needs.
type Profile struct {
	verbs.Attributes
	Overflow OverflowPolicy
	// RoundQueues rounds the sizes of queues up to a power of two, as siw does.
	RoundQueues bool
	// RealSendDepth, if set, is the deepest send queue that can be made, whatever MaxSendDepth reports. A deeper one is
	// refused with [verbs.ErrExhausted].
	RealSendDepth int

	// pinnedEntries makes queues count against MaxPinned. Each takes whole pages.
	pinnedEntries entrySizes
}

// entrySizes are the bytes of locked memory that one entry of each kind of queue takes.
type entrySizes struct{ send, receive, completion int }

// BothModes returns the default profile, which supports FRMR and REGISTER.
func BothModes() Profile {
	return Profile{Attributes: verbs.Attributes{
		Name:               "soft",
		RemoteRegistration: true,
		FastRegistration:   verbs.PageLists,
		RemoteInvalidation: true,
		PageSize:           pageSize,
		MaxPages:           512,
		MaxFastRegions:     1 << 16,
		MaxSendDepth:       1 << 15,
		MaxReceiveDepth:    1 << 15,
		MaxCQDepth:         1 << 17,
		MaxReads:           128,
		Vectors:            runtime.GOMAXPROCS(0),
	}}
}

// FRMROnly returns a profile whose blocking registration gives no remote rights.
func FRMROnly() Profile {
	p := BothModes()
	p.RemoteRegistration = false
	return p
}

// RegisterOnly returns a profile without fast registration.
func RegisterOnly() Profile {
	p := BothModes()
	p.FastRegistration, p.RemoteInvalidation = verbs.NoFastRegistration, false
	return p
}

// NeitherMode returns a profile that cannot expose memory at all.
func NeitherMode() Profile {
	p := RegisterOnly()
	p.RemoteRegistration = false
	return p
}

// MemoryWindows returns the profile of a real adapter seen from user space: its fast regions are type-2 windows.
// It does not report remote invalidation, but like a real one it obeys a peer's Send With Invalidate.
func MemoryWindows() Profile {
	p := BothModes()
	p.FastRegistration, p.RemoteInvalidation = verbs.MemoryWindows, false
	return p
}

// MLX5 returns the profile of a ConnectX adapter under the usual limit of 8 MiB of locked memory. Its queues count
// against that limit, and it reports four times the send depth that it can make.
func MLX5() Profile {
	p := MemoryWindows()
	p.Name, p.MaxPinned, p.MaxReads = "mlx5_0", 8<<20, 16
	p.RoundQueues, p.pinnedEntries = true, entrySizes{send: 256, receive: 16, completion: 64}
	p.RealSendDepth = p.MaxSendDepth / 4
	return p
}

// queueBytes returns the locked memory of a queue for which depth entries were asked.
func (p *Profile) queueBytes(depth, entrySize int) int64 {
	return (int64(p.queueSize(depth))*int64(entrySize) + pageSize - 1) / pageSize * pageSize
}

// queueSize returns the real size of a queue for which depth entries were asked.
func (p *Profile) queueSize(depth int) int {
	if !p.RoundQueues {
		return depth
	}
	size := 1
	for size < depth {
		size *= 2
	}
	return size
}
