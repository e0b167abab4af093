package nfs3

import "time"

// JukeboxDelay returns the wait before a call that met ErrJukebox is made again, given the last wait or zero.
func JukeboxDelay(last time.Duration) time.Duration {
	return min(max(2*last, 50*time.Millisecond), 5*time.Second)
}
