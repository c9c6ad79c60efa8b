package corpus

import (
	"path"
	"regexp"
	"slices"
	"strings"
)

const trainSplit = "train"

// splitWords gives the split that each word in a name stands for.
var splitWords = map[string]string{
	"train": trainSplit, "training": trainSplit,
	"validation": "validation", "valid": "validation", "dev": "validation", "val": "validation",
	"test": "test", "testing": "test", "eval": "test", "evaluation": "test",
}

var (
	shardName = regexp.MustCompile(`^data/(\w+(?:\.\w+)*)-\d{5}-of-\d{5}[^/]*$`)
	wordBreak = regexp.MustCompile(`[-._ 0-9]+`)
	camelHump = regexp.MustCompile(`([a-z])([A-Z])`)
)

// A mark is a sign in a file's path that the file belongs to a split.
type mark struct {
	file, split string
	rest        string // the other words of the name that has it
	everyday    bool   // it is as likely to be the subject of a note
}

// A division is what the names of some files say about their splits.
type division []mark

// A reading returns the words of a name.
type reading func(name string) []string

// exactly reads a name as the datasets library does.
func exactly(name string) []string { return wordBreak.Split(name, -1) }

// loosely also finds the words of Test and TestData.
func loosely(name string) []string {
	return exactly(strings.ToLower(camelHump.ReplaceAllString(name, "$1 $2")))
}

// divide marks files by the first of these that any has: a shard's name, a word in a folder's name, or a word in the
// file's own. A file with several such words is in several splits.
func divide(files []string, read reading) (d division) {
	for _, file := range files {
		if m := shardName.FindStringSubmatch(file); m != nil {
			d = append(d, mark{file: file, split: m[1]})
		}
	}
	if len(d) > 0 {
		return d
	}
	for _, file := range files {
		for folder := range strings.SplitSeq(path.Dir(file), "/") {
			d = d.add(file, read(folder), false)
		}
	}
	if len(d) > 0 {
		return d
	}
	for _, file := range files {
		d = d.add(file, read(path.Base(stem(file))), isMarkup(file))
	}
	return d
}

func (d division) add(file string, words []string, everyday bool) division {
	for i, word := range words {
		if split, ok := splitWords[word]; ok {
			rest := strings.Join(slices.Concat(words[:i], words[i+1:]), "")
			d = append(d, mark{file, split, rest, everyday || word == "training" || word == "testing" || word == "evaluation"})
		}
	}
	return d
}

// files returns the files of a split, in order.
func (d division) files(split string) (files []string) {
	for _, m := range d {
		if m.split == split {
			files = append(files, m.file)
		}
	}
	return slices.Compact(files)
}

// marked returns the files of all the splits, in order.
func (d division) marked() (files []string) {
	for _, m := range d {
		files = append(files, m.file)
	}
	return slices.Compact(files)
}

func (d division) splits() (splits []string) {
	for _, m := range d {
		splits = append(splits, m.split)
	}
	slices.Sort(splits)
	return slices.Compact(splits)
}

// isPaired reports whether two names differ only in their splits, as wiki.train and wiki.test do.
func (d division) isPaired() bool {
	splitOf := map[string]string{}
	for _, m := range d {
		if other, ok := splitOf[m.rest]; ok && other != m.split {
			return true
		}
		splitOf[m.rest] = m.split
	}
	return false
}

// isBare reports whether some name says nothing but its split.
func (d division) isBare() bool {
	return slices.ContainsFunc(d, func(m mark) bool { return m.rest == "" })
}

// hasTwin reports whether some name is that of an unmarked file with a split added, as corpus_test is beside corpus.
func (d division) hasTwin(files []string, read reading) bool {
	unmarked := map[string]bool{}
	for _, file := range without(files, d.marked()) {
		unmarked[strings.Join(read(path.Base(stem(file))), "")] = true
	}
	return slices.ContainsFunc(d, func(m mark) bool { return m.rest != "" && unmarked[m.rest] })
}

// isMeant reports whether the marks are there to divide the files, and not by chance. Tables are seldom named after
// their subjects, and training on a test set does much harm, so they need less evidence than notes do.
func (d division) isMeant(files []string, read reading) bool {
	if len(d) == 0 {
		return false
	}
	holdsOut := func(d division) bool { return len(d.splits()) > 1 && len(d.files(trainSplit)) > 0 }
	if isTable(mainFormat(d.marked())) {
		return holdsOut(d) || d.isPaired() || d.isBare() || d.hasTwin(files, read)
	}
	firm := slices.DeleteFunc(slices.Clone(d), func(m mark) bool { return m.everyday })
	if len(d.marked()) == len(files) {
		return d.isPaired() || firm.isBare()
	}
	return holdsOut(firm) && (firm.isPaired() || firm.isBare()) || firm.hasTwin(files, read)
}

// findSplits divides files by their names, and reports whether that is how they are meant to be divided. The names in
// a published data set always are, since its authors see what the datasets library makes of them.
func findSplits(files []string, published bool) (_ division, meant bool) {
	if tables := filter(files, isTableFile); len(tables) > 0 && len(tables) < len(files) {
		// The names of the logs and notes beside some tables say nothing about those.
		if d, meant := findSplits(tables, false); meant && len(d.files(trainSplit)) > 0 {
			return d, true
		}
	}
	exact, loose := divide(files, exactly), divide(files, loosely)
	if len(loose.splits()) > len(exact.splits()) && (len(exact) == 0 || !published) && loose.isMeant(files, loosely) {
		return loose, true
	}
	allTables := len(filter(exact.marked(), isTableFile)) == len(files)
	return exact, len(exact) > 0 && (published || allTables || exact.isMeant(files, exactly))
}
