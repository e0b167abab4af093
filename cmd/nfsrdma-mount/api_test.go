package main

import (
	"encoding"
	"fmt"
	"io"
	"reflect"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/nfsrdma/nfsrdma"
	"github.com/nfsrdma/nfsrdma/cmd/nfsrdma-mount/internal/check"
	"github.com/nfsrdma/nfsrdma/internal/testkit/apifile"
	"github.com/nfsrdma/nfsrdma/internal/workload"
)

// Scripts depend on the commands, flags, mount options and JSON fields.
func TestPublicAPI(t *testing.T) {
	var lines []string
	root := (&app{console: newConsole(io.Discard, io.Discard, nil)}).rootCommand()
	for _, cmd := range append(root.Commands(), root) {
		lines = append(lines, cmd.Name()+": command")
		cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
			if !f.Hidden {
				lines = append(lines, fmt.Sprintf("%s: flag --%s %s", cmd.Name(), f.Name, f.Value.Type()))
			}
			if f.Shorthand != "" {
				lines = append(lines, fmt.Sprintf("%s: flag -%s %s", cmd.Name(), f.Shorthand, f.Value.Type()))
			}
		})
	}
	for _, help := range nfsrdma.DescribeOptions() {
		for _, form := range help.Forms {
			lines = append(lines, "option: "+form)
		}
	}
	for command, report := range map[string]reflect.Type{
		"bench": reflect.TypeFor[[]workload.Result](), "devices": reflect.TypeFor[[]deviceReport](), "ls": reflect.TypeFor[[]entry](),
		"check": reflect.TypeFor[[]check.Result](), "df": reflect.TypeFor[[]usage](), "exports": reflect.TypeFor[[]exportReport](),
		"ping": reflect.TypeFor[pingReport](), "stats": reflect.TypeFor[mountReport](), "version": reflect.TypeFor[version](),
	} {
		lines = append(lines, jsonFields(command+": json ", report)...)
	}
	lines = append(lines, jsonFields("stats INTERVAL: json .rates", reflect.TypeFor[rates]())...)
	apifile.Check(t, "api.txt", lines)
}

func jsonFields(path string, t reflect.Type) (lines []string) {
	switch kind := t.Kind(); {
	case t.Implements(reflect.TypeFor[encoding.TextMarshaler]()):
		return []string{path + " string"}
	case kind == reflect.Pointer:
		return jsonFields(path, t.Elem())
	case kind == reflect.Slice:
		return jsonFields(path+"[]", t.Elem())
	case kind == reflect.Map:
		return jsonFields(path+".*", t.Elem())
	case kind != reflect.Struct:
		return []string{path + " " + kind.String()}
	}
	for field := range t.Fields() {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" {
			lines = append(lines, jsonFields(path+"."+name, field.Type)...)
		} else if field.Anonymous {
			lines = append(lines, jsonFields(path, field.Type)...)
		}
	}
	return lines
}
