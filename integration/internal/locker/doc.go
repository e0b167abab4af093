// Package locker has another process open a file and lock it, here or in the lab's guest. The two talk through a pair of
// ordinary files, since a shared directory is all that the guest has in common with the host.
package locker
