package hca

import (
	"context"
	"fmt"
	"maps"
	"net"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/nfsrdma/nfsrdma/verbs"
)

// Config describes a Device. The zero value is an iWARP adapter with the profile of [BothModes].
type Config struct {
	Profile Profile
	// Fabric, if set, is the in-process link to use instead of iWARP.
	Fabric *Fabric
	// CRC asks for MPA CRCs. They are on when either side asks.
	CRC bool
	// SocketBuffer, if set, is the size of each iWARP socket's send and receive buffers.
	SocketBuffer int
	// Audit makes blocking verbs check whether a completion handler called them. See [Stats.BlockedHandlers].
	Audit bool
	Hooks Hooks
}

// A Device is a simulated adapter.
type Device struct {
	config  Config
	medium  medium
	vectors []*vector
	host    *Host // Nil unless a Host opened the device.
	memory  *lockedMemory
	// removed is closed when the host loses the adapter.
	removed chan struct{}

	blockingVerbs, blockedHandlers, overflows, refusedPosts, copied atomic.Uint64

	mu       sync.Mutex
	released sync.Cond // Signalled when a hold ends that a revocation waits for.
	revoking int       // Revocations that wait.
	table    keyTable
	pairs    map[*queuePair]struct{}
	children int // Open protection domains, completion queues and listeners.
	closed   bool
	stats    Stats
}

// A medium makes the links of one kind.
type medium interface {
	// dial gives q its link.
	dial(ctx context.Context, q *queuePair, address string, config *verbs.QPConfig) error
	// listen feeds l with requests until stop has returned.
	listen(l *listener, address string) (bound string, stop func(), err error)
}

var _ verbs.Device = (*Device)(nil)

// New returns a device.
func New(config Config) *Device {
	if reflect.ValueOf(config.Profile).IsZero() {
		config.Profile = BothModes()
	}
	config.Profile.PageSize = pageSize
	config.Profile.Vectors = max(config.Profile.Vectors, 1)
	d := &Device{config: config, table: keyTable{regions: map[uint32]*region{}}, pairs: map[*queuePair]struct{}{}}
	d.memory, d.removed = &lockedMemory{}, make(chan struct{})
	d.released.L = &d.mu
	d.medium = iwarpMedium{crc: config.CRC, socketBuffer: config.SocketBuffer}
	if config.Fabric != nil {
		d.medium = config.Fabric
	}
	for range config.Profile.Vectors {
		d.vectors = append(d.vectors, newVector())
	}
	return d
}

// Attributes implements [verbs.Device].
func (d *Device) Attributes() verbs.Attributes { return d.config.Profile.Attributes }

// AllocPD implements [verbs.Device].
func (d *Device) AllocPD() (verbs.ProtectionDomain, error) {
	if err := d.addChild(); err != nil {
		return nil, err
	}
	return &domain{device: d}, nil
}

// Close implements [verbs.Device].
func (d *Device) Close() error {
	d.mayBlock()
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.children > 0 {
		return fmt.Errorf("hca: device has %d open domains, completion queues or listeners: %w", d.children, verbs.ErrBusy)
	}
	d.closed = true
	return nil
}

// addChild counts a new protection domain, completion queue or listener, which keeps the device from closing.
func (d *Device) addChild() error {
	d.mayBlock()
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed {
		return fmt.Errorf("hca: device: %w", net.ErrClosed)
	}
	if err := d.present(); err != nil {
		return err
	}
	d.children++
	return nil
}

// present fails once the adapter has been removed.
func (d *Device) present() error {
	select {
	case <-d.removed:
		return fmt.Errorf("hca: %s: %w", d.config.Profile.Name, verbs.ErrDeviceRemoved)
	default:
		return nil
	}
}

// removeChild undoes addChild, and frees the memory that the child had pinned.
func (d *Device) removeChild(pinned int64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.unpin(pinned)
	d.children--
}

func (d *Device) queuePairs() []*queuePair {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Collect(maps.Keys(d.pairs))
}
