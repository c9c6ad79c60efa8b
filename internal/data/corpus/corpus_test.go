package corpus

import (
	"errors"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/shoal/shoal/internal/store/hub"
)

type files map[string]string

// inFolder writes files into a new folder, and makes it the working one.
func inFolder(t *testing.T, content files) {
	t.Chdir(t.TempDir())
	for name, text := range content {
		if err := errors.Join(os.MkdirAll(filepath.Dir(name), 0o700), os.WriteFile(name, []byte(text), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
}

// texts spells the records of a data set of text files end to end, and then any error.
func texts(t *testing.T, spec Spec, options hub.Options) string {
	c, err := Open(t.Context(), spec, options)
	if err != nil {
		return err.Error()
	}
	var got string
	for r, err := range c.Records(t.Context(), nil) {
		if err != nil {
			return got + filepath.ToSlash(err.Error())
		}
		got += strings.TrimSuffix(strings.TrimPrefix(string(r.JSON), `{"text":"`), `"}`)
	}
	return got
}

type expectation struct {
	spec Spec
	want string // the texts, or part of an error, which has a space
}

func expect(t *testing.T, options hub.Options, cases []expectation) {
	t.Helper()
	for _, c := range cases {
		got := texts(t, c.spec, options)
		if got != c.want && (!strings.Contains(c.want, " ") || !strings.Contains(got, c.want)) {
			t.Errorf("%+v: got %q, want %q", c.spec, got, c.want)
		}
	}
}

func TestSlices(t *testing.T) {
	inFolder(t, files{
		"d/train-1.txt": "0\n1\n2\n3", "d/train-2.txt": "", "d/train-3.txt": "4\n5\n6\n7\n8\n9", "d/test.txt": "t",
	})
	var cases []expectation
	for split, want := range map[string]string{
		"": "0123456789", "train[:3]": "012", "train[3:6]": "345", "train[-2:]": "89", "train[:-8]": "01",
		"train[:1_000]": "0123456789", "train[5:2]": "", "train[:25%]": "01", "train[25%:35%]": "23", "train[-10%:]": "9",
		"train[:0]+test": "t", "train[:10%] + test + train[9:]": "0t9",
		"train[:0.5%]": "is not of a form", "train[:101%]": "is not of a form", "train+": "is not of a form",
		"validation": `no split "validation"; set split to one of ["test" "train"]`,
	} {
		cases = append(cases, expectation{Spec{Path: "d", Split: split}, want})
	}
	expect(t, hub.Options{}, append(cases, expectation{Spec{Path: "d", Split: "test+train[:4]", Skip: 2}, "123"}))
}

const testCard = `---
license: mit
configs:
- config_name: one
  data_files: x/*.txt
  default: true
# a comment
- config_name: two
  data_files:
  - split: train
    path: [y/b.txt, "x/**"]
  - split: hard
    path: y/c*
- config_name: three
  data_dir: y
tags:
- config_name: none
---
# A card
`

func TestLocalPaths(t *testing.T) {
	inFolder(t, files{
		"set/README.md": testCard, "set/x/a.txt": "a", "set/x/notes.md": "n", "set/y/b.txt": "b", "set/y/c.txt": "c",
		"plain/2.txt": "2", "plain/1.txt": "1", "plain/deep/3.txt": "3", "plain/.hidden/4.txt": "4",
		"dirs/train/a_test.txt": "a", "dirs/dev/b.txt": "b", "odd[1].dat": "o", "disk/data.arrow": "",
		"disk/about.md": "d",
		"mixed/a.jsonl": `{"text":"a"}`, "mixed/b.jsonl": "\n{", "mixed/LICENSE.txt": "l", "mixed/dataset_info.json": "{}",
	})
	var notices []string
	expect(t, hub.Options{Notice: func(message string) { notices = append(notices, message) }}, []expectation{
		{Spec{Path: "plain", DefaultSplit: "test"}, "123"},
		{Spec{Path: "plain", Name: "deep"}, "3"},
		{Spec{Path: "plain/*.txt"}, "12"},
		{Spec{Path: "**/[!a-c2L].txt"}, "13"},
		{Spec{Path: "plain", DataFiles: []string{"2.txt", "*/*.txt", "set/x/a.txt"}}, "23a"},
		{Spec{Path: "text", DataFiles: []string{"odd[1].dat"}}, "o"},
		{Spec{Path: "odd[1].dat", Format: "text"}, "o"},
		{Spec{Path: "dirs"}, "a"},
		{Spec{Path: "dirs", Split: "validation"}, "b"},
		{Spec{Path: "set"}, "a"},
		{Spec{Path: "set", Name: "two"}, "ba"},
		{Spec{Path: "set", Name: "two", Split: "hard"}, "c"},
		{Spec{Path: "set", Name: "three"}, "bc"},
		{Spec{Path: "set", Name: "none"}, `set name to one of ["one" "two" "three"]`},
		{Spec{Path: "mixed"}, "amixed/b.jsonl: line 2: the file ends"},
		{Spec{Path: "plain/*.csv"}, "no file matches"},
		{Spec{Path: "plain/typo"}, "does not exist"},
		{Spec{Path: "typo/rows.jsonl"}, "does not exist"},
		{Spec{Path: "disk"}, "its files are Arrow"},
		{Spec{Path: "plain/1.txt", DataFiles: []string{"2.txt"}}, "data_files cannot apply"},
		{Spec{Path: "s3://bucket/rows.jsonl"}, "a URL cannot be read"},
	})
	leftOut := []string{`["dev/b.txt"]`, `["train/a_test.txt"]`, `["x/notes.md"]`, `["LICENSE.txt" "dataset_info.json"]`}
	if !slices.EqualFunc(notices, leftOut, strings.Contains) {
		t.Errorf("got notices %q", notices)
	}
}

func TestAFileThatChangesWhileItIsReadIsRefused(t *testing.T) {
	inFolder(t, files{"a.txt": "a"})
	c, err := Open(t.Context(), Spec{Path: "a.txt"}, hub.Options{})
	if err := errors.Join(err, os.WriteFile("a.txt", []byte("ab"), 0o600)); err != nil {
		t.Fatal(err)
	}
	var last error
	for _, last = range c.Records(t.Context(), nil) {
		continue
	}
	if last == nil || !strings.Contains(last.Error(), "changed while it was being read") {
		t.Errorf("got %v", last)
	}
}

func TestCardsThatAreNotPlainAreRefused(t *testing.T) {
	for _, configs := range []string{
		"- data_files: &a [x]\n  b: *a", "- data_files: " + strings.Repeat("[\n   ", 100), "- data_files: 7", "- [",
		"- data_dir: !!binary eA==", "- a: 1" + strings.Repeat("\n  b: 1", maxConfigTokens),
		"- a: \"" + strings.Repeat("\t", 200_000) + "b\"", "- a: " + strings.Repeat("b", maxConfigBytes),
	} {
		if _, err := parseCard("---\nconfigs:\n" + configs + "\n---\n"); err == nil {
			t.Errorf("%.30q passed", configs)
		}
	}
}

func TestACardMayListThousandsOfConfigs(t *testing.T) {
	const entry = "- config_name: a\n  data_files:\n  - split: train\n    path: a/*\n"
	if configs, err := parseCard("---\nconfigs:\n" + strings.Repeat(entry, 5000) + "---\n"); len(configs) != 5000 {
		t.Errorf("got %d configs and %v", len(configs), err)
	}
}

func FuzzCard(f *testing.F) {
	f.Add(testCard)
	f.Add("---\nconfigs:\n- {sep: ;, header: 1, names: [a], features: [{name: a}], quoting: 3}\n---\n")
	f.Fuzz(func(t *testing.T, text string) {
		configs, _ := parseCard(text)
		for _, c := range configs {
			if c.Name == "" {
				t.Error("a configuration has no name")
			}
			for _, format := range byPreference {
				_, _ = c.dialect(format)
			}
		}
	})
}

func FuzzSplit(f *testing.F) {
	f.Add("train[-10%:50%]+test[:1_0]", uint32(7))
	f.Fuzz(func(t *testing.T, text string, total uint32) {
		terms, _ := parseSplit(text)
		for _, term := range terms {
			n := int(total % math.MaxInt32)
			if from, to := term.bounds(n); min(from, to) < 0 || max(from, to) > n {
				t.Errorf("%s gives %d:%d of %d", text, from, to, n)
			}
		}
	})
}
