package redial

import (
	"log/slog"
	"sync"
	"time"
)

const outageLogInterval = time.Minute

// An outageLog warns that the server or a path is down, at most once in outageLogInterval. After each such warning it
// also logs when that is back.
type outageLog struct {
	logger                 *slog.Logger
	downMessage, upMessage string
	// afterUp, unless it is zero, takes the place of outageLogInterval once the log has said that it is back.
	afterUp time.Duration

	mu       sync.Mutex
	warnedAt time.Time
	warned   bool
}

func (o *outageLog) down(cause error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	interval := outageLogInterval
	if !o.warned && o.afterUp > 0 {
		interval = o.afterUp
	}
	if o.warnedAt.IsZero() || time.Since(o.warnedAt) >= interval {
		o.warnedAt, o.warned = time.Now(), true
		o.logger.Warn(o.downMessage, "cause", cause)
	}
}

func (o *outageLog) up() {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.warned {
		o.warned = false
		o.logger.Info(o.upMessage)
	}
}
