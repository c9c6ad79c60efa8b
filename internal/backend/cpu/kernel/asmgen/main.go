// Command asmgen writes the assembly of package kernel, and its Go declarations,
// into the parent folder: FAMILY_ARCH.s and FAMILY_stubs_ARCH.go.
//
//	go run .               everything
//	go run . gemm          one family
//	go run . gemm amd64    one family for one architecture
package main

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/ir"
	"github.com/mmcloughlin/avo/pass"
	"github.com/mmcloughlin/avo/printer"

	"github.com/shoal/shoal/internal/backend/cpu/kernel/asmgen/arm64"
)

// families maps a name to the function that emits its routines for one instruction set.
func families() map[string]func(*isa) {
	return map[string]func(*isa){
		"attention": attention,
		"decode":    decodeFamily,
		"gemm":      gemm,
		"pack":      pack,
		"pairs":     pairsFamily,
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
	switch args := os.Args[1:]; len(args) {
	case 0:
		err = generateAll(slices.Sorted(maps.Keys(families())))
	case 1:
		err = generateAll(args)
	default:
		err = generate(args[0], args[1])
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "asmgen:", err)
		os.Exit(1)
	}
}

// generateAll starts a process for each file, because avo builds one file in global state.
func generateAll(names []string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	for _, arch := range []string{"amd64", "arm64"} {
		for _, family := range names {
			if output, err := exec.Command(self, family, arch).CombinedOutput(); err != nil {
				return fmt.Errorf("%s for %s: %w\n%s", family, arch, err, output)
			}
		}
	}
	return nil
}

func generate(family, arch string) error {
	emit, ok := families()[family]
	if !ok {
		return fmt.Errorf("no family is named %q", family)
	}
	for _, v := range instructionSets(arch) {
		emit(v)
	}
	// Avo hands over what it has recorded only to its first pass, so that is where this takes it. Generate then prints an
	// empty file.
	var file ir.File
	compile := pass.Compile
	pass.Compile = pass.Func(func(recorded *ir.File) error {
		file, *recorded = *recorded, ir.File{}
		return nil
	})
	if err := flag.Set("out", os.DevNull); err != nil {
		return err
	}
	build.Generate()
	if len(file.Sections) == 0 {
		return nil // the architecture has no such routines
	}

	config := printer.Config{Argv: []string{"go", "run", "main.go", family}, Pkg: "kernel"}
	var assembly []byte
	var err error
	if arch == "arm64" {
		assembly, err = arm64.Assembly(&file, config.GeneratedWarning())
	} else {
		if err := compile.Execute(&file); err != nil {
			return err
		}
		assembly, err = printer.NewGoAsm(config).Print(&file)
	}
	if err != nil {
		return err
	}
	stubs, err := printer.NewStubs(config).Print(&file)
	err = errors.Join(err, checkAVX2(string(assembly)))
	if err != nil {
		return err
	}
	return errors.Join(os.WriteFile(filepath.Join("..", family+"_"+arch+".s"), encodeUnknown(assembly), 0o644),
		os.WriteFile(filepath.Join("..", family+"_stubs_"+arch+".go"), stubs, 0o644))
}

// checkAVX2 fails if an AVX2 routine needs AVX-512. Avo hands out registers 16 to 31 without
// a word when the first 16 run out, and tests on an AVX-512 machine would not notice.
func checkAVX2(text string) error {
	needsAVX512 := regexp.MustCompile(`\b([XY](1[6-9]|[23]\d)|[ZK]\d+)\b|Requires:.*AVX512`)
	for _, routine := range strings.Split(text, "\n// func ")[1:] {
		name, body, _ := strings.Cut(routine, "(")
		if found := needsAVX512.FindString(body); found != "" && strings.HasSuffix(name, "AVX2") {
			return fmt.Errorf("%s needs AVX-512: %s", name, found)
		}
	}
	return nil
}
