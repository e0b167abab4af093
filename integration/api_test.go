package integration

import (
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/integration/internal/fixture"
	"github.com/nfsrdma/nfsrdma/internal/testkit/apifile"
)

const module = "github.com/nfsrdma/nfsrdma"

func TestPublicAPI(t *testing.T) {
	var lines []string
	for _, pkg := range publicPackages(t) {
		lines = append(lines, describePackage(pkg)...)
	}
	for _, line := range lines {
		assert.NotContains(t, line, "internal/", "the public API names an internal type")
	}
	apifile.Check(t, filepath.Join(fixture.ModuleRoot(t), "api.txt"), lines)
}

func publicPackages(t *testing.T) (packages []*types.Package) {
	list := exec.CommandContext(t.Context(), "go", "list", "-export", "-f", "{{.ImportPath}} {{.Name}} {{.Export}}", "./...")
	list.Dir = fixture.ModuleRoot(t)
	out, err := list.Output()
	require.NoError(t, err)
	for line := range strings.Lines(string(out)) {
		fields := strings.SplitN(strings.TrimSpace(line), " ", 3)
		path := fields[0]
		if fields[1] == "main" || strings.Contains(path, "/internal/") || strings.HasPrefix(path, module+"/integration") {
			continue
		}
		open := func(string) (io.ReadCloser, error) { return os.Open(fields[2]) }
		pkg, err := importer.ForCompiler(token.NewFileSet(), "gc", open).Import(path)
		require.NoError(t, err)
		packages = append(packages, pkg)
	}
	return packages
}

// An api is the lines of one package.
type api struct {
	pkg   *types.Package
	lines []string
}

func shortPath(pkg *types.Package) string {
	return strings.TrimPrefix(strings.Replace(pkg.Path(), module+"/", "", 1), "github.com/nfsrdma/")
}

func (a *api) add(line string) { a.lines = append(a.lines, shortPath(a.pkg)+": "+line) }

// spell leaves out the names of parameters, which no caller depends on.
func (a *api) spell(t types.Type) string {
	if s, ok := t.(*types.Signature); ok {
		t = types.NewSignatureType(nil, nil, nil, unnamed(s.Params()), unnamed(s.Results()), s.Variadic())
	}
	return types.TypeString(t, func(other *types.Package) string {
		if other == a.pkg {
			return ""
		}
		return shortPath(other)
	})
}

func unnamed(tuple *types.Tuple) *types.Tuple {
	var variables []*types.Var
	for v := range tuple.Variables() {
		variables = append(variables, types.NewParam(token.NoPos, nil, "", v.Type()))
	}
	return types.NewTuple(variables...)
}

func (a *api) function(f *types.Func) string {
	return f.Name() + strings.TrimPrefix(a.spell(f.Type()), "func")
}

func describePackage(pkg *types.Package) []string {
	a := &api{pkg: pkg}
	for _, name := range slices.DeleteFunc(pkg.Scope().Names(), func(name string) bool { return !token.IsExported(name) }) {
		switch object := pkg.Scope().Lookup(name).(type) {
		case *types.Const:
			a.add(fmt.Sprintf("const %s %s = %s", name, a.spell(object.Type()), object.Val()))
		case *types.Var:
			a.add(fmt.Sprintf("var %s %s", name, a.spell(object.Type())))
		case *types.Func:
			a.add("func " + a.function(object))
		default:
			a.describeType(name, object.Type())
		}
	}
	return a.lines
}

func (a *api) describeType(name string, t types.Type) {
	switch under := t.Underlying().(type) {
	case *types.Interface:
		// One line, since a new method breaks every implementation.
		var methods []string
		for m := range under.Methods() {
			methods = append(methods, a.function(m))
		}
		a.add(fmt.Sprintf("type %s interface { %s }", name, strings.Join(methods, "; ")))
		return
	case *types.Struct:
		a.describeStruct(name, under)
	default:
		a.add(fmt.Sprintf("type %s %s", name, a.spell(under)))
	}
	ofValue := types.NewMethodSet(t)
	for m := range types.NewMethodSet(types.NewPointer(t)).Methods() {
		if f, ok := m.Obj().(*types.Func); ok && f.Exported() {
			receiver := name
			if ofValue.Lookup(f.Pkg(), f.Name()) == nil {
				receiver = "*" + name
			}
			a.add(fmt.Sprintf("method (%s) %s", receiver, a.function(f)))
		}
	}
}

func (a *api) describeStruct(name string, s *types.Struct) {
	a.add("type " + name + " struct")
	if types.Comparable(s) {
		a.add("type " + name + " is comparable")
	}
	for i := range s.NumFields() {
		if f := s.Field(i); f.Exported() {
			a.add(strings.TrimSpace(fmt.Sprintf("field %s.%s %s %s", name, f.Name(), a.spell(f.Type()), s.Tag(i))))
		}
	}
}
