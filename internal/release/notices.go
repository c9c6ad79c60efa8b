package main

import (
	"bytes"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

var licenceName = regexp.MustCompile(`(?i)^((UN)?LICEN[CS]E|COPYING|NOTICE|PATENTS)([-_]\w+)*(\.md|\.txt)?$`)

// A dependency is a package that is linked into the binary.
type dependency struct {
	module    string // with its version
	root, dir string // of the module and of the package
}

// notices returns the licences of all the code in the target's binary but shoal's own.
func (t target) notices() ([]byte, error) {
	goEnv, err := t.run("env", "GOVERSION", "GOROOT")
	if err != nil {
		return nil, err
	}
	const format = "{{with .Module}}{{if not .Main}}{{.Path}} {{.Version}}\t{{.Dir}}\t{{$.Dir}}{{end}}{{end}}"
	list, err := t.run("list", "-deps", "-f", format, mainPackage)
	if err != nil {
		return nil, err
	}
	version, root, _ := strings.Cut(goEnv, "\n")
	dependencies := []dependency{{"Go " + strings.TrimPrefix(version, "go"), root, root}}
	for line := range strings.SplitSeq(list, "\n") {
		if fields := strings.Split(line, "\t"); len(fields) == 3 {
			dependencies = append(dependencies, dependency{fields[0], fields[1], fields[2]})
		}
	}
	return gatherNotices(dependencies)
}

func gatherNotices(dependencies []dependency) ([]byte, error) {
	paths := map[string]string{} // by heading
	for _, d := range dependencies {
		names, err := d.licences()
		if err != nil {
			return nil, err
		}
		for _, name := range names {
			paths[d.module+": "+filepath.ToSlash(name)] = filepath.Join(d.root, name)
		}
	}
	out := bytes.NewBufferString("The shoal binary includes this software, under these licences.\n")
	rule := strings.Repeat("=", 80)
	for _, heading := range slices.Sorted(maps.Keys(paths)) {
		text, err := os.ReadFile(paths[heading])
		if err != nil {
			return nil, err
		}
		fmt.Fprintf(out, "\n%s\n%s\n%[1]s\n\n%[3]s\n", rule, heading, bytes.TrimRight(text, "\r\n"))
	}
	return out.Bytes(), nil
}

// licences returns the licence files from the package's folder up to the module's, since a part may have its own.
// The paths are relative to the module.
func (d dependency) licences() (names []string, err error) {
	dir, err := filepath.Rel(d.root, d.dir)
	if err != nil {
		return nil, err
	}
	for ; ; dir = filepath.Dir(dir) {
		entries, err := os.ReadDir(filepath.Join(d.root, dir))
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			if !entry.IsDir() && licenceName.MatchString(entry.Name()) {
				names = append(names, filepath.Join(dir, entry.Name()))
			}
		}
		if dir == "." {
			break
		}
	}
	if len(names) == 0 {
		return nil, fmt.Errorf("%s has no licence file in %s, so it cannot be shipped", d.module, d.root)
	}
	return names, nil
}
