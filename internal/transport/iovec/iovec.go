// Package iovec works on a run of bytes that lies in several buffers.
package iovec

// Advance returns buffers without their first n bytes. It changes the slice that it is given.
func Advance(buffers [][]byte, n int) [][]byte {
	for len(buffers) > 0 && n >= len(buffers[0]) {
		n -= len(buffers[0])
		buffers = buffers[1:]
	}
	if n > 0 {
		buffers[0] = buffers[0][n:]
	}
	return buffers
}
