package main

import (
	"os"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestOnlyAPromptDuplicateOfASignalLetsCleaningUpGoOn(t *testing.T) {
	for _, c := range []struct {
		second      os.Signal
		after, want time.Duration
	}{
		{syscall.SIGTERM, time.Millisecond, gracePeriod},
		{syscall.SIGINT, time.Millisecond, time.Millisecond},
		{syscall.SIGTERM, duplicatePeriod, duplicatePeriod},
	} {
		synctest.Test(t, func(t *testing.T) {
			signals, began := make(chan os.Signal, 1), time.Now()
			time.AfterFunc(c.after, func() { signals <- c.second })
			awaitSecondSignal(signals, syscall.SIGTERM, time.After(gracePeriod))
			assert.Equal(t, c.want, time.Since(began), "%v after %v", c.second, c.after)
		})
	}
}
