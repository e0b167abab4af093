//go:build guest

package differential

import (
	"fmt"
	"log"
	"sync"
	"sync/atomic"

	"github.com/nfsrdma/nfsrdma/integration/internal/relay"
)

const nfsPort = 2049

// A pause holds back every reply, from the first that arrives while its condition is true.
type pause struct {
	condition func() bool
	begun     atomic.Bool
	over      chan struct{}
}

var currentPause atomic.Pointer[pause]

// relayPort leads to the guest's NFS server, through a relay that obeys currentPause.
var relayPort = sync.OnceValue(func() int {
	r, err := relay.Start("127.0.0.1:0", fmt.Sprint("127.0.0.1:", nfsPort), relay.Config{BeforeReply: awaitPause})
	if err != nil {
		log.Fatal(err)
	}
	return int(r.Address().Port())
})

func awaitPause() {
	if p := currentPause.Load(); p != nil && (p.begun.Load() || p.condition()) {
		p.begun.Store(true)
		<-p.over
	}
}

// duringPause starts a step, and runs meanwhile while the step waits for the server. The pause begins once the
// condition is true, so a condition on the server's files picks the very call that made the change.
func (p *process) duringPause(step string, condition func() bool, meanwhile func()) {
	p.side.t.Helper()
	held := &pause{condition: condition, over: make(chan struct{})}
	currentPause.Store(held)
	defer close(held.over)
	defer currentPause.Store(nil)
	p.start(step)
	if !eventually(hangLimit, held.begun.Load) {
		p.side.fail("%s: %s -> no reply was held back", p.name, step)
	}
	meanwhile()
}

func always() bool { return true }
