package xprt

import (
	"reflect"
	"sync"
	"unsafe"

	"github.com/nfsrdma/nfsrdma/verbs"
)

// A connection's queues are locked memory that is freed when it ends. If a pool, of this transport or another, grew into
// that room, the connection could never be made again. So the transports that share a limit keep an account of it, in
// which that room stays reserved.

// A pinOwner is whose limit on locked memory it is. The zero value is the process.
type pinOwner struct {
	device verbs.Device
	router verbs.Router
	// alone is set for a device or router that cannot be compared with others, and so has an account to itself.
	alone *Config
}

func pinOwnerOf(config *Config, device *verbs.Attributes) pinOwner {
	owner := pinOwner{device: config.Device}
	if config.Device == nil {
		owner.router = config.Router
	}
	switch {
	case device.ProcessPinLimit:
		return pinOwner{}
	case !reflect.ValueOf(owner).Comparable():
		return pinOwner{alone: config}
	}
	return owner
}

var pinAccounts = struct {
	sync.Mutex
	byOwner map[pinOwner]*pinAccount
}{byOwner: map[pinOwner]*pinAccount{}}

// A pinAccount is the shares of one limit. The lock of pinAccounts guards it and them.
type pinAccount struct {
	owner  pinOwner
	shares map[*pinShare]struct{}
}

// A pinShare is what one transport has of an account. It never shrinks until the transport closes, so that the transport
// can set itself up again on another device.
type pinShare struct {
	account *pinAccount
	// limit is the whole account's, and budget is what others had left of it when the transport joined. They are fixed.
	limit, budget int64
	// lanes is reserved for the buffers and queues of all connections.
	lanes int64
	// chunks is what the registration mode has pinned now, and claimed is what is reserved for that: the most that its
	// pools have had, or room for one call.
	chunks, claimed int64
}

func joinPinAccount(owner pinOwner, limit int64) *pinShare {
	pinAccounts.Lock()
	defer pinAccounts.Unlock()
	account := pinAccounts.byOwner[owner]
	if account == nil {
		account = &pinAccount{owner: owner, shares: map[*pinShare]struct{}{}}
		pinAccounts.byOwner[owner] = account
	}
	share := &pinShare{account: account, limit: limit, budget: limit}
	for other := range account.shares {
		share.budget = max(share.budget-other.lanes-other.claimed, 1) // Zero would mean no limit.
	}
	account.shares[share] = struct{}{}
	return share
}

func (s *pinShare) leave() {
	pinAccounts.Lock()
	defer pinAccounts.Unlock()
	if delete(s.account.shares, s); len(s.account.shares) == 0 {
		delete(pinAccounts.byOwner, s.account.owner)
	}
}

// reserve raises the reservations to at least the given bytes, which come out of the budget.
func (s *pinShare) reserve(lanes, chunks int64) {
	pinAccounts.Lock()
	defer pinAccounts.Unlock()
	s.lanes, s.claimed = max(s.lanes, lanes), max(s.claimed, chunks)
}

// charge adds bytes to the share's chunks, and returns their new sum.
func (s *pinShare) charge(bytes int64) (int64, error) {
	pinAccounts.Lock()
	defer pinAccounts.Unlock()
	s.chunks += bytes
	var total int64
	for each := range s.account.shares {
		total += each.lanes + max(each.claimed, each.chunks)
	}
	if s.chunks > s.claimed && total > s.limit {
		s.chunks -= bytes
		return 0, &verbs.PinError{Need: bytes, Limit: s.limit}
	}
	return s.chunks, nil
}

func (s *pinShare) refund(bytes int64) {
	pinAccounts.Lock()
	defer pinAccounts.Unlock()
	s.chunks -= bytes
}

// A chargedDomain charges its registrations to a share. The registration mode is given one.
type chargedDomain struct {
	verbs.ProtectionDomain
	share    *pinShare
	pageSize int
}

func (pd chargedDomain) Register(buf []byte, access verbs.Access) (verbs.MemoryRegion, error) {
	offset := int(uintptr(unsafe.Pointer(unsafe.SliceData(buf))) % uintptr(pd.pageSize))
	bytes := int64((offset+len(buf)+pd.pageSize-1)/pd.pageSize) * int64(pd.pageSize)
	chunks, err := pd.share.charge(bytes)
	if err != nil {
		return nil, err
	}
	region, err := pd.ProtectionDomain.Register(buf, access)
	if err != nil {
		pd.share.refund(bytes)
		return nil, err
	}
	if access&verbs.WindowBind != 0 {
		pd.share.reserve(0, chunks)
	}
	return &chargedRegion{MemoryRegion: region, share: pd.share, bytes: bytes}, nil
}

type chargedRegion struct {
	verbs.MemoryRegion
	share *pinShare
	bytes int64
}

func (r *chargedRegion) Close() error {
	err := r.MemoryRegion.Close()
	if err == nil {
		r.share.refund(r.bytes)
		r.bytes = 0 // Closing twice is harmless.
	}
	return err
}
