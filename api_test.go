package shoal_test

import (
	"flag"
	"fmt"
	"go/ast"
	"go/doc"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

var update = flag.Bool("update", false, "rewrite "+apiFile)

const apiFile = "testdata/api.txt"

// TestExportedNames keeps each change to the API in sight. What the manual shows must not change or go.
func TestExportedNames(t *testing.T) {
	var lines []string
	for _, dir := range layers {
		if !strings.Contains(dir, "/") && dir != "cmd" && dir != "examples" {
			lines = append(lines, exportedNames(t, dir)...)
		}
	}
	slices.Sort(lines)
	if *update {
		if err := os.WriteFile(apiFile, []byte(strings.Join(lines, "\n")+"\n"), 0o666); err != nil {
			t.Fatal(err)
		}
	}
	text, err := os.ReadFile(apiFile)
	if err != nil {
		t.Fatal(err)
	}
	listed := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' || r == '\r' })
	for _, line := range listed {
		if !slices.Contains(lines, line) {
			t.Errorf("gone, which breaks programs that use it; put it back, or see Compatibility in docs/library.md: %s", line)
		}
	}
	for _, line := range lines {
		if !slices.Contains(listed, line) {
			t.Errorf("new, so add it with go test . -update if it is to last: %s", line)
		}
	}
}

// An apiList gathers a line for each exported name of a package.
type apiList struct {
	t     *testing.T
	dir   string
	lines []string
}

func exportedNames(t *testing.T, dir string) []string {
	paths, _ := filepath.Glob(dir + "/*.go") // the pattern is valid
	set, files := token.NewFileSet(), []*ast.File{}
	for _, path := range paths {
		file, err := parser.ParseFile(set, path, nil, parser.ParseComments)
		if err != nil {
			t.Fatal(err)
		}
		files = append(files, file)
	}
	p, err := doc.NewFromFiles(set, files, module+dir)
	if err != nil {
		t.Fatal(err)
	}
	l := apiList{t: t, dir: dir}
	l.addMembers(slices.Concat(p.Consts, p.Vars), p.Funcs)
	for _, typ := range p.Types {
		l.addType(typ)
		l.addMembers(slices.Concat(typ.Consts, typ.Vars), slices.Concat(typ.Funcs, typ.Methods))
	}
	return l.lines
}

func (l *apiList) add(comment, format string, args ...any) {
	line := l.dir + ": " + fmt.Sprintf(format, args...)
	l.lines = append(l.lines, line)
	if comment == "" {
		l.t.Errorf("no comment: %s", line)
	}
}

func (l *apiList) addMembers(values []*doc.Value, funcs []*doc.Func) {
	for _, v := range values {
		for _, name := range v.Names {
			l.add(v.Doc, "%v %s", v.Decl.Tok, name)
		}
	}
	for _, f := range funcs {
		name := f.Name
		if f.Recv != "" {
			name = "(" + f.Recv + ") " + name
		}
		l.add(f.Doc, "func %s%s", name, strings.TrimPrefix(types.ExprString(f.Decl.Type), "func"))
	}
}

func (l *apiList) addType(typ *doc.Type) {
	definition := typ.Decl.Specs[0].(*ast.TypeSpec).Type
	structure, ok := definition.(*ast.StructType)
	if !ok {
		l.add(typ.Doc, "type %s %s", typ.Name, types.ExprString(definition))
		return
	}
	l.add(typ.Doc, "type %s struct", typ.Name)
	for _, field := range structure.Fields.List {
		if len(field.Names) == 0 {
			l.add(typ.Doc, "field %s embeds %s", typ.Name, types.ExprString(field.Type))
		}
		for _, name := range field.Names {
			l.add(typ.Doc, "field %s.%s %s", typ.Name, name, types.ExprString(field.Type))
		}
	}
}
