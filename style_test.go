package shoal_test

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"slices"
	"testing"
	"testing/fstest"
)

func TestLinesDoOneThing(t *testing.T) {
	for _, fault := range crammedLines(t, os.DirFS(".")) {
		t.Error(fault)
	}
}

func TestCrammedLinesAreFound(t *testing.T) {
	got := crammedLines(t, fstest.MapFS{"p.go": {Data: []byte(`package p; func f() {
		if err := g(); err != nil {}
		if n++; done {}
		switch p.x, err = g(); {}
		for i := 0; i < n; i++ {}
		for i := 0; i < n && wanted; i++ {}
	}`)}})
	want := []string{
		"p.go:3:3: move the change of state to a line of its own",
		"p.go:4:3: move the change of state to a line of its own",
		"p.go:6:3: put the loop in an if, or leave it with break",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

// crammedLines finds the statements that hide a second job: an if or a switch whose initialiser does more than declare,
// and a counting loop whose condition tests more than the count.
func crammedLines(t *testing.T, root fs.FS) (faults []string) {
	for _, file := range sourceFiles(t, root) {
		source, err := fs.ReadFile(root, file)
		if err != nil {
			t.Fatal(err)
		}
		set := token.NewFileSet()
		syntax, err := parser.ParseFile(set, file, source, parser.SkipObjectResolution)
		if err != nil {
			t.Fatal(err)
		}
		for node := range ast.Preorder(syntax) {
			if remedy := uncram(node); remedy != "" {
				faults = append(faults, fmt.Sprintf("%v: %s", set.Position(node.Pos()), remedy))
			}
		}
	}
	return faults
}

// uncram returns what to do about a statement, or "" if it is plain.
func uncram(node ast.Node) string {
	var initialiser ast.Stmt
	switch node := node.(type) {
	case *ast.IfStmt:
		initialiser = node.Init
	case *ast.SwitchStmt:
		initialiser = node.Init
	case *ast.ForStmt:
		if both, ok := node.Cond.(*ast.BinaryExpr); ok && both.Op == token.LAND && node.Init != nil {
			return "put the loop in an if, or leave it with break"
		}
	}
	assignment, ok := initialiser.(*ast.AssignStmt)
	if initialiser == nil || ok && assignment.Tok == token.DEFINE {
		return ""
	}
	return "move the change of state to a line of its own"
}
