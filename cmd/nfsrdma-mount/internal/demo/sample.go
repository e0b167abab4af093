package demo

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
)

// sampleSizes lie on both sides of the inline threshold and of one transfer, and need every length of XDR pad.
var sampleSizes = []int{0, 1, 1022, 4095, 4097, 65_539, 1<<20 + 1, 8<<20 + 3}

// sampleNames is the number of small files, which is enough for their listing to need a Reply chunk.
const sampleNames = 64

// generate writes the sample tree into dir.
func generate(dir string) error {
	if err := os.MkdirAll(filepath.Join(dir, "small"), 0o700); err != nil {
		return err
	}
	random := rand.NewChaCha8([32]byte{})
	write := func(name string, size int) error {
		data := make([]byte, size)
		_, _ = random.Read(data)
		return os.WriteFile(filepath.Join(dir, name), data, 0o600)
	}
	for _, size := range sampleSizes {
		if err := write(fmt.Sprintf("%d-bytes", size), size); err != nil {
			return err
		}
	}
	for i := range sampleNames {
		if err := write(fmt.Sprintf("small/%02d", i), 7*i); err != nil {
			return err
		}
	}
	return nil
}
