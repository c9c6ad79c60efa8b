package family

import (
	"path"
	"slices"
	"strings"

	"github.com/shoal/shoal/internal/base/pyregex"
	"github.com/shoal/shoal/nn"
)

// maxPatterns bounds the regexes and globs of a list, each of which is tried on every layer.
const maxPatterns = 1 << 10

// A moduleSet is a list of modules in a quantization_config. Each tool has its own way to write one.
type moduleSet struct {
	names   map[string]bool
	loose   bool // a name also stands for all that is inside the module, and may lack its start
	globs   []string
	regexes []*pyregex.Regex
}

func readNames(q *fields, lists []string, add func(set *moduleSet, name string) error) *moduleSet {
	set := &moduleSet{names: map[string]bool{}}
	for _, list := range lists {
		for _, item := range q.list(list) {
			name, ok := item.(string)
			if !ok {
				q.failf(list, "must list the names of modules, not %s", show(item))
			} else if err := add(set, name); err != nil {
				q.failf(list, "has %s, which is %v", show(name), err)
			}
			if len(set.globs)+len(set.regexes) > maxPatterns {
				q.failf(list, "has more patterns than the limit of %d", maxPatterns)
				return set
			}
		}
	}
	return set
}

// readLooseNames reads transformers' lists, whose entries are the starts or ends of names, or regexes.
func readLooseNames(q *fields, lists ...string) *moduleSet {
	return readNames(q, lists, (*moduleSet).addLoose)
}

func (set *moduleSet) addLoose(name string) error {
	set.loose = true
	if !strings.ContainsAny(name, `*+?[(|\^$`) {
		set.names[strings.TrimSuffix(name, ".")] = true
		return nil
	}
	return set.addRegex(`(?:` + name + `)(?:(?<=\.)|(?=\.|$))`)
}

func (set *moduleSet) addRegex(expression string) error {
	regex, err := pyregex.Prefix(expression)
	if err == nil {
		set.regexes = append(set.regexes, regex)
	}
	return err
}

// readExactNames reads the lists of compressed-tensors, whose entries are whole names or, after "re:", regexes.
func readExactNames(q *fields, list string) *moduleSet {
	return readNames(q, []string{list}, func(set *moduleSet, name string) error {
		if expression, ok := strings.CutPrefix(name, "re:"); ok {
			return set.addRegex(expression)
		}
		set.names[name] = true
		return nil
	})
}

// readGlobs reads ModelOpt's lists.
func readGlobs(q *fields, lists ...string) *moduleSet {
	return readNames(q, lists, func(set *moduleSet, name string) error {
		set.loose = true
		if strings.ContainsAny(name, "*?[") {
			set.globs = append(set.globs, name)
		} else {
			set.names[name] = true
		}
		return nil
	})
}

// hasAny reports whether the set has a module under any of its names.
func (set *moduleSet) hasAny(names []string) (bool, error) {
	if slices.ContainsFunc(names, set.lists) {
		return true, nil
	}
	for _, regex := range set.regexes {
		if matched, err := regex.Select(names); err != nil || len(matched) > 0 {
			return true, err
		}
	}
	return false, nil
}

func (set *moduleSet) lists(name string) bool {
	if set.names[name] {
		return true
	}
	for _, glob := range set.globs {
		if matches, _ := path.Match(glob, name); matches { // a malformed glob matches nothing
			return true
		}
	}
	if !set.loose {
		return false
	}
	for start := range len(name) {
		if set.names[name[start:]] {
			return true
		}
		if start > 0 && name[start-1] != '.' {
			continue
		}
		for end := start + 1; end < len(name); end++ {
			if name[end] == '.' && set.names[name[start:end]] {
				return true
			}
		}
	}
	return false
}

// moduleNames returns each name by which a list may know the module that holds a weight: in memory and on disk, with
// any of the family's prefixes. The first expert stands for all.
func (d description) moduleNames(p *nn.Param) (names []string) {
	modules := []string{strings.TrimSuffix(p.Name(), ".weight")}
	if module, _, _ := strings.CutLast(p.Name(), "."); p.Experts() > 0 {
		modules = append(modules, module)
		split := d.slabs(p, true)
		for _, slab := range split[:len(split)/p.Experts()] {
			modules = append(modules, strings.TrimSuffix(slab.Name, ".weight"))
		}
	}
	for _, prefix := range slices.Concat([]string{d.prefix}, d.prefixes, d.otherPrefixes) {
		for _, module := range modules {
			onDisk := strings.TrimSuffix(d.storedName(module+".", prefix), ".")
			names = append(names, prefix+strings.TrimPrefix(module, d.prefix), onDisk)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}
