package hca

import (
	"context"
	"maps"
	"net"
	"slices"
	"sync"
)

// A silence is one call of Fabric.Silence that has not been restored.
type silence struct {
	address string
	over    chan struct{}
}

// Silence stops all traffic to and from address until restore is called. The address is a host:port, or a host for all
// of its ports. Dials wait. Connections do not fail, and their requests wait in the send queue. Either end can still
// disconnect and close its regions, and the other end learns of that after the silence.
//
// Restoring twice is harmless. restore carries the waiting requests, so a hook must not call it.
func (f *Fabric) Silence(address string) (restore func()) {
	s := &silence{address: address, over: make(chan struct{})}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.silences = append(f.silences, s)
	f.anySilence.Store(true)
	return sync.OnceFunc(func() {
		f.mu.Lock()
		f.silences = slices.DeleteFunc(f.silences, func(other *silence) bool { return other == s })
		f.anySilence.Store(len(f.silences) > 0)
		held := slices.Collect(maps.Keys(f.held))
		clear(f.held)
		f.mu.Unlock()
		close(s.over)
		for _, l := range held {
			l.resume() // If another silence covers the link, it is held again.
		}
	})
}

// silenceOf returns a silence that covers either end of a connection, or nil. The lock is held.
func (f *Fabric) silenceOf(ends [2]string) *silence {
	for _, s := range f.silences {
		for _, end := range ends {
			if host, _, _ := net.SplitHostPort(end); s.address == end || s.address == host {
				return s
			}
		}
	}
	return nil
}

// holds reports whether l is silent. If so, the end of the silence resumes it.
func (f *Fabric) holds(l *memoryLink) bool {
	if !f.anySilence.Load() {
		return false
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.silenceOf(l.ends) == nil {
		return false
	}
	f.held[l] = struct{}{}
	return true
}

// waitOutSilence waits until neither end is silent.
func (f *Fabric) waitOutSilence(ctx context.Context, ends [2]string) error {
	for {
		f.mu.Lock()
		s := f.silenceOf(ends)
		f.mu.Unlock()
		if s == nil {
			return nil
		}
		select {
		case <-s.over:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
