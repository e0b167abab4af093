package demo

import (
	"fmt"
	"os"
	"strings"
)

// assumedMemory is the free memory that is assumed if the system does not report it.
const assumedMemory = 4 << 30

// MaxBytes returns how much the embedded server may hold: a third of the free memory, because a file takes more than its
// size while it grows and the garbage collector lags.
func MaxBytes() int64 {
	free := int64(assumedMemory)
	if kib, ok := numberAfter("/proc/meminfo", "MemAvailable:"); ok {
		free = kib << 10
	}
	if container, ok := numberAfter("/sys/fs/cgroup/memory.max", ""); ok {
		free = min(free, container)
	}
	return free / 3
}

// numberAfter returns the number that follows key in a file.
func numberAfter(file, key string) (n int64, ok bool) {
	text, err := os.ReadFile(file)
	if err != nil {
		return 0, false
	}
	_, rest, _ := strings.Cut(string(text), key)
	_, err = fmt.Sscan(rest, &n)
	return n, err == nil
}
