package redial

import (
	"log/slog"
	"sync"
	"time"
)

const noticeInterval = time.Minute

// A notice logs that the server is down, at most once in an interval, and that it is back, once for each such warning.
type notice struct {
	logger *slog.Logger

	mu       sync.Mutex
	warnedAt time.Time
	warned   bool
}

func (n *notice) down(cause error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.warnedAt.IsZero() || time.Since(n.warnedAt) >= noticeInterval {
		n.warnedAt, n.warned = time.Now(), true
		n.logger.Warn("server not responding, still trying", "cause", cause)
	}
}

func (n *notice) up() {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.warned {
		n.warned = false
		n.logger.Info("server reconnected")
	}
}
