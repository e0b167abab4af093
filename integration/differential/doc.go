// Package differential does the same work on a mount by Linux's own NFS client and on a mount by this project's
// command, and compares errors, attributes and bytes.
//
// A scenario is a function that gives steps, such as "mkdir d 755", to worker processes. It runs once on each side,
// in a new directory of the same export, and the two transcripts must be equal but for the known differences.
//
// The scenarios have the build tag "guest", because they work only as root inside the lab's guest. TestDifferential
// in package interop builds them and runs them there. docs/lab.md describes its flags.
package differential
