package demo

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestCompareNoticesEveryKindOfDifference(t *testing.T) {
	data := make([]byte, 1<<20+1)
	for name, spoil := range map[string]func() error{
		"last byte": func() error { return os.WriteFile("b/file", append(make([]byte, 1<<20), 1), 0o600) },
		"shorter":   func() error { return os.Truncate("b/file", 1<<20) },
		"longer":    func() error { return os.Truncate("b/file", 1<<20+2) },
		"missing":   func() error { return os.Remove("b/file") },
		"extra":     func() error { return os.Mkdir("b/extra", 0o700) },
		"link":      func() error { _ = os.Remove("b/link"); return os.Symlink("./file", "b/link") },
		"type":      func() error { _ = os.Remove("b/link"); return os.Mkdir("b/link", 0o700) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Chdir(t.TempDir())
			for _, dir := range []string{"a", "b"} {
				require.NoError(t, os.Mkdir(dir, 0o700))
				require.NoError(t, os.WriteFile(dir+"/file", data, 0o600))
				require.NoError(t, os.Symlink("file", dir+"/link"))
			}
			compare := func() error {
				a, err := newInventory(t.Context(), "a", 1<<30)
				require.NoError(t, err)
				b, err := newInventory(t.Context(), "b", 1<<30)
				require.NoError(t, err)
				return a.compare(t.Context(), b)
			}
			require.NoError(t, compare())
			require.NoError(t, spoil())
			require.ErrorContains(t, compare(), "the copy of")
		})
	}
}
