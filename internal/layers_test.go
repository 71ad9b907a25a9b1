// Package internal_test holds the whole module to the layers of docs/architecture.md.
package internal_test

import (
	"go/parser"
	"go/token"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/apogee/apogee/"

// A layer's packages import each other, those of "shared", and those of the layers that it uses.
// A name that ends in /... also covers the packages below it.
type layer struct{ name, packages, uses string }

// layers go from the bottom up. Names are under internal/, unless they begin with a slash.
var layers = []layer{
	{"shared", "address buffer clock disk guard message multimap pace placement refusal version", ""},
	{"storage", "commitlog index record replica state store", ""},
	{"access", "auth secure", ""},
	{"protocol", "wire remote", ""},
	{"client", "/client", "protocol"},
	{"connections", "transport relay", "access protocol"},
	{"routes", "namesrv announce", "protocol"},
	{"broker", "broker/...", "storage access"},
	{"copies", "cluster/... peer", "storage access protocol connections routes broker"},
	{"operations", "datadir metrics operate", "storage access protocol client broker copies"},
	{"classic door", "door/remoting", "access protocol connections broker"},
	{"name server door", "door/nameserver", "access protocol connections routes"},
	{"gate", "door/gate", "access protocol connections broker copies operations"},
	{"gRPC door", "door/grpc/...", "access protocol connections broker"},
	{"HTTP door", "door/http door/console", "access client broker copies operations"},
	{"server", "server", "*"},
	{"load generator", "bench/...", "protocol client"},
	{"commands", "brokerconf cli /cmd/apogee /apogeetest", "*"},
	{"tests", "guard/guardtest wire/wiretest sim/... /bench/...", "*"},
}

// layerOf returns the index of a package's layer, or -1.
func layerOf(dir string) int {
	return slices.IndexFunc(layers, func(l layer) bool {
		return slices.ContainsFunc(strings.Fields(l.packages), func(name string) bool { return covers(name, dir) })
	})
}

func covers(name, dir string) bool {
	name, rooted := strings.CutPrefix(name, "/")
	if !rooted {
		name = "internal/" + name
	}
	name, tree := strings.CutSuffix(name, "/...")
	return dir == name || tree && strings.HasPrefix(dir, name+"/")
}

// imports returns what each package imports on any system, leaving out its tests. It reads the files
// itself, so that go test knows when its result is out of date.
func imports(t *testing.T) map[string][]string {
	root, all := os.DirFS(".."), map[string][]string{}
	err := fs.WalkDir(root, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return err
		}
		if entry.IsDir() {
			if _, err := fs.Stat(root, path.Join(name, "go.mod")); err == nil || slices.Contains([]string{"testdata", "target"}, entry.Name()) || name[0] == '.' {
				return fs.SkipDir
			}
			return nil
		} else if path.Ext(name) != ".go" || strings.HasSuffix(name, "_test.go") {
			return nil
		}
		file, err := parser.ParseFile(token.NewFileSet(), path.Join("..", name), nil, parser.ImportsOnly)
		if err != nil {
			return err
		}
		list := all[path.Dir(name)]
		for _, spec := range file.Imports {
			list = append(list, strings.Trim(spec.Path.Value, `"`))
		}
		all[path.Dir(name)] = slices.Compact(slices.Sorted(slices.Values(list)))
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return all
}

func TestImportsGoDownTheLayers(t *testing.T) {
	all := imports(t)
	for dir, imported := range all {
		from := layerOf(dir)
		if from < 0 {
			t.Errorf("%s has no layer; give it one here and in docs/architecture.md", dir)
			continue
		}
		for _, name := range imported {
			name, ours := strings.CutPrefix(name, module)
			to := layerOf(name)
			if !ours || to <= 0 || to == from {
				continue
			}
			if uses := strings.Fields(layers[from].uses); to > from || !slices.Contains(uses, "*") && !slices.Contains(uses, layers[to].name) {
				t.Errorf("%s (%s) imports %s (%s); have the lower one declare an interface, or move what they share further down",
					dir, layers[from].name, name, layers[to].name)
			}
		}
	}
	for _, l := range layers {
		for name := range strings.FieldsSeq(l.packages) {
			if !slices.ContainsFunc(slices.Collect(maps.Keys(all)), func(dir string) bool { return covers(name, dir) }) {
				t.Errorf("the layer %q lists %s, which is no package", l.name, name)
			}
		}
	}
}

func TestTheClientLinksOnlyTheProtocolAndCompression(t *testing.T) {
	all, linked := imports(t), []string{"client"}
	for i := 0; i < len(linked); i++ {
		for _, name := range all[linked[i]] {
			first, _, _ := strings.Cut(name, "/")
			if dir, ours := strings.CutPrefix(name, module); ours && !slices.Contains(linked, dir) {
				linked = append(linked, dir)
			} else if !ours && strings.Contains(first, ".") &&
				!strings.HasPrefix(name, "github.com/klauspost/compress/") && !strings.HasPrefix(name, "github.com/pierrec/lz4/") {
				t.Errorf("through %s, every program that uses the client links %s", linked[i], name)
			}
		}
	}
	if !slices.Contains(linked, "internal/wire") {
		t.Errorf("the client links only %v, so its imports were not read", linked)
	}
}
