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
	gluedNoun = regexp.MustCompile(`set|data`)
)

// A mark is a sign in a file's path that the file belongs to a split.
type mark struct {
	file, split string
	rest        string // the other words of the name that has it
	weak        bool   // it is as likely to be the subject of a note
}

// A division is what the names of some files say about their splits.
type division []mark

// A reading returns the words of a name.
type reading func(name string) []string

// exactly reads a name as the datasets library does.
func exactly(name string) []string { return wordBreak.Split(name, -1) }

// loosely also finds the words of Test, TestRows and testset.
func loosely(name string) []string {
	name = strings.ToLower(camelHump.ReplaceAllString(name, "$1 $2"))
	return exactly(gluedNoun.ReplaceAllString(name, " $0"))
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

func (d division) add(file string, words []string, weak bool) division {
	for i, word := range words {
		if split, ok := splitWords[word]; ok {
			rest := strings.Join(slices.Concat(words[:i], words[i+1:]), "")
			isEveryday := word == "training" || word == "testing" || word == "evaluation"
			d = append(d, mark{file, split, rest, weak || isEveryday && !isTableFile(file)})
		}
	}
	return d
}

// firm leaves out the weak marks.
func (d division) firm() division {
	return slices.DeleteFunc(slices.Clone(d), func(m mark) bool { return m.weak })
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

// twins returns the unmarked files whose names a marked one has with a split added, as corpus_test has that of corpus.
func (d division) twins(files []string, read reading) []string {
	rests := map[string]bool{}
	for _, m := range d {
		rests[m.rest] = m.rest != ""
	}
	isTwin := func(file string) bool { return rests[strings.Join(read(path.Base(stem(file))), "")] }
	return filter(without(files, d.marked()), isTwin)
}

// An intent says whether the marks in some names are there to divide the files.
type intent int

const (
	byChance intent = iota
	ifAsked         // they are if the config asks for the training split
	meant
)

// intent weighs two signs of a layout: names that are about their splits alone, and splits that shape the whole folder.
// Tables are seldom named after their subjects, and training on a test set does much harm, so either sign is enough for
// them. Notes need both.
func (d division) intent(files []string, read reading) intent {
	firm := d.firm()
	twins := firm.twins(files, read)
	all := len(without(files, slices.Concat(d.marked(), twins))) == 0
	plain := firm.isBare() || firm.isPaired() || len(twins) > 0 || all && d.isPaired()
	trains := len(firm.files(trainSplit)) > 0
	holdsOut := trains && len(firm.splits()) > 1
	tables := len(d) > 0 && isTable(mainFormat(d.marked()))
	switch {
	case plain && (all || holdsOut), tables && (plain || holdsOut):
		return meant
	case trains && (tables || plain || all):
		return ifAsked
	}
	return byChance
}

// findSplits divides files by their names. Those in a published data set are always meant to, since its authors see
// what the datasets library makes of them.
func findSplits(files []string, published bool) (division, intent) {
	tables := filter(files, isTableFile)
	if len(tables) > 0 && len(tables) < len(files) {
		// The names of the logs and notes beside some tables say nothing about those.
		if d, intent := findSplits(tables, false); intent == meant && len(d.files(trainSplit)) > 0 {
			return d, meant
		}
	}
	exact, loose := divide(files, exactly), divide(files, loosely)
	findsMore := len(loose.splits()) > len(exact.splits()) && (len(exact) == 0 || !published)
	switch {
	case findsMore && loose.intent(files, loosely) == meant:
		return loose, meant
	case len(exact) > 0 && published, len(tables) == len(files) && len(exact.marked()) == len(files):
		return exact, meant
	}
	return exact, exact.intent(files, exactly)
}
