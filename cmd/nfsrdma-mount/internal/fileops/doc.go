// Package fileops does the work of the commands that change files: on this machine, on NFS servers, and between them.
//
// A [Copier] departs from cp(1) to keep two promises. A file is written under a temporary name and then renamed, so its
// target is never partial. And a recursive copy follows no link at a name that the source chose, so a hostile source
// cannot write outside the target.
//
// On a server the package looks up only its operands, and works by handles below them. A small file takes CREATE,
// WRITE, SETATTR and RENAME to a server, and one READ from a server.
package fileops
