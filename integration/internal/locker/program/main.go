//go:build linux

// Program runs [locker.Serve] in the directory that its argument names.
package main

import (
	"log"
	"os"

	"github.com/nfsrdma/nfsrdma/integration/internal/locker"
)

func main() {
	if err := locker.Serve(os.Args[1]); err != nil {
		log.Fatal(err)
	}
}
