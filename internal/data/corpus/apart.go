package corpus

import (
	"cmp"
	"fmt"
	"path/filepath"
)

// CheckApart refuses a test set that is training data under another name. That is one whose split its data set does not
// have, so that all its files stand in for the split, when some of them are also read for training.
func (c *Corpus) CheckApart(training *Corpus) error {
	for _, p := range c.parts {
		if p.posesAs == "" {
			continue
		}
		trained := training.identities()
		for _, f := range p.files {
			if f.lines == nil && trained[f.identity()] {
				return fmt.Errorf("there is no split %q, so %s would be both trained on and tested on; "+
					"give the test rows a path of their own, or hold some rows out with val_set_size", p.posesAs, f.name)
			}
		}
	}
	return nil
}

func (c *Corpus) identities() map[string]bool {
	all := map[string]bool{}
	for _, p := range c.parts {
		for _, f := range p.files {
			all[f.identity()] = true
		}
	}
	return all
}

// identity is the same for each way to name a file.
func (f *file) identity() string {
	if f.info == nil {
		return f.commit + " " + f.name
	}
	absolute, _ := filepath.Abs(f.name)
	resolved, _ := filepath.EvalSymlinks(absolute)
	return cmp.Or(resolved, f.name) // A pipe has no path to resolve to.
}
