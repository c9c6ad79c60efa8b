// Command asmgen writes the amd64 assembly of package kernel, and its Go declarations,
// into the parent folder: FAMILY_amd64.s and FAMILY_stubs_amd64.go.
//
//	go run .         every family
//	go run . gemm    one family
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/mmcloughlin/avo/build"
)

// families maps a name to the function that emits its routines for one instruction set.
func families() map[string]func(*isa) {
	return map[string]func(*isa){
		"attention": attention,
		"gemm":      gemm,
		"pack":      pack,
		"loss":      lossFamily,
		"norm":      normFamily,
		"quantize":  quantizeFamily,
		"rope":      ropeFamily,
		"row":       rowFamily,
		"vector":    vectorFamily,
	}
}

func main() {
	var err error
	if len(os.Args) > 1 {
		err = generate(os.Args[1])
	} else {
		err = generateAll()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "asmgen:", err)
		os.Exit(1)
	}
}

// generateAll starts a process for each family, because avo builds one file in global state.
func generateAll() error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	for family := range families() {
		if output, err := exec.Command(self, family).CombinedOutput(); err != nil {
			return fmt.Errorf("%s: %w\n%s", family, err, output)
		}
	}
	return nil
}

func generate(family string) error {
	emit, ok := families()[family]
	if !ok {
		return fmt.Errorf("no family is named %q", family)
	}
	for _, v := range instructionSets() {
		emit(v)
	}
	// Output goes to drafts first, so that a failure leaves the old files whole.
	assembly := filepath.Join("..", family+"_amd64.s")
	stubs := filepath.Join("..", family+"_stubs_amd64.go")
	const draft = ".draft"
	err := errors.Join(flag.Set("pkg", "kernel"), flag.Set("out", assembly+draft), flag.Set("stubs", stubs+draft))
	if err != nil {
		return err
	}
	build.Generate()
	if err := checkAVX2(assembly + draft); err != nil {
		return err
	}
	return errors.Join(os.Rename(assembly+draft, assembly), os.Rename(stubs+draft, stubs))
}

// checkAVX2 fails if an AVX2 routine needs AVX-512. Avo hands out registers 16 to 31 without
// a word when the first 16 run out, and tests on an AVX-512 machine would not notice.
func checkAVX2(path string) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	needsAVX512 := regexp.MustCompile(`\b([XY](1[6-9]|[23]\d)|[ZK]\d+)\b|Requires:.*AVX512`)
	for _, routine := range strings.Split(string(text), "\n// func ")[1:] {
		name, body, _ := strings.Cut(routine, "(")
		if found := needsAVX512.FindString(body); found != "" && strings.HasSuffix(name, "AVX2") {
			return fmt.Errorf("%s needs AVX-512: %s", name, found)
		}
	}
	return nil
}
