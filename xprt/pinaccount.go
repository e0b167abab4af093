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

// A pinTerm is how long memory stays pinned.
type pinTerm uint8

const (
	forOneCall pinTerm = iota
	lasting
)

// A pinShare is what one transport has of an account.
type pinShare struct {
	account *pinAccount
	pinned  [lasting + 1]int64
	// claimed is the most lasting memory that the transport has had at once. It keeps that until it closes, so that it
	// can set itself up again on another device.
	claimed int64
	// callRoom is claimed besides, by a transport that pins memory for each call. Others' pools would leave it none.
	callRoom int64
}

func joinPinAccount(owner pinOwner) *pinShare {
	pinAccounts.Lock()
	defer pinAccounts.Unlock()
	account := pinAccounts.byOwner[owner]
	if account == nil {
		account = &pinAccount{owner: owner, shares: map[*pinShare]struct{}{}}
		pinAccounts.byOwner[owner] = account
	}
	share := &pinShare{account: account}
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

// available returns what other transports have not claimed of limit. It is at least 1, since 0 means no limit.
func (s *pinShare) available(limit int64) int64 {
	pinAccounts.Lock()
	defer pinAccounts.Unlock()
	for other := range s.account.shares {
		if other != s {
			limit -= other.claimed
		}
	}
	return max(limit, 1)
}

func (s *pinShare) charge(bytes int64, term pinTerm, limit int64) error {
	pinAccounts.Lock()
	defer pinAccounts.Unlock()
	s.pinned[term] += bytes
	var total int64
	for each := range s.account.shares {
		total += max(each.claimed, each.pinned[forOneCall]+each.pinned[lasting])
	}
	if total > limit && s.pinned[forOneCall]+s.pinned[lasting] > s.claimed {
		s.pinned[term] -= bytes
		return &verbs.PinError{Need: bytes, Limit: limit}
	}
	return nil
}

// claim notes that what has been charged as lasting is really pinned.
func (s *pinShare) claim() {
	pinAccounts.Lock()
	defer pinAccounts.Unlock()
	s.claimed = max(s.claimed, s.pinned[lasting]+s.callRoom)
}

func (s *pinShare) setCallRoom(bytes int64) {
	pinAccounts.Lock()
	defer pinAccounts.Unlock()
	s.callRoom = bytes
}

func (s *pinShare) refund(bytes int64, term pinTerm) {
	pinAccounts.Lock()
	defer pinAccounts.Unlock()
	s.pinned[term] -= bytes
}

// A chargedDomain charges its registrations to a share.
type chargedDomain struct {
	verbs.ProtectionDomain
	share    *pinShare
	limit    int64
	pageSize int
}

func (pd chargedDomain) Register(buf []byte, access verbs.Access) (verbs.MemoryRegion, error) {
	term := lasting
	if access&(verbs.RemoteRead|verbs.RemoteWrite) != 0 {
		term = forOneCall
	}
	offset := int(uintptr(unsafe.Pointer(unsafe.SliceData(buf))) % uintptr(pd.pageSize))
	bytes := int64((offset+len(buf)+pd.pageSize-1)/pd.pageSize) * int64(pd.pageSize)
	if err := pd.share.charge(bytes, term, pd.limit); err != nil {
		return nil, err
	}
	region, err := pd.ProtectionDomain.Register(buf, access)
	if err != nil {
		pd.share.refund(bytes, term)
		return nil, err
	}
	if term == lasting {
		pd.share.claim()
	}
	return &chargedRegion{MemoryRegion: region, share: pd.share, bytes: bytes, term: term}, nil
}

type chargedRegion struct {
	verbs.MemoryRegion
	share *pinShare
	bytes int64
	term  pinTerm
}

func (r *chargedRegion) Close() error {
	err := r.MemoryRegion.Close()
	if err == nil {
		r.share.refund(r.bytes, r.term)
		r.bytes = 0 // Closing twice is harmless.
	}
	return err
}
