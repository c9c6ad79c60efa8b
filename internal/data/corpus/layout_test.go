package corpus

import (
	"bytes"
	"encoding/json/v2"
	"maps"
	"math"
	"os"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/shoal/shoal/internal/store/hub"
)

// rowsOf returns a data set's rows, each with its columns in order of their names.
func rowsOf(t *testing.T, spec Spec, options hub.Options) (rows []string, _ error) {
	c, err := Open(t.Context(), spec, options)
	if err != nil {
		return nil, err
	}
	for r, err := range c.Records(t.Context(), []string{"text"}) {
		var row map[string]string
		if err == nil {
			err = json.Unmarshal(r.JSON, &row)
		}
		if err != nil {
			return rows, err
		}
		rows = append(rows, spell(row))
	}
	return rows, nil
}

// spell returns a row's text if it has nothing else.
func spell(row map[string]string) string {
	if text, ok := row["text"]; ok && len(row) == 1 {
		return text
	}
	text, _ := json.Marshal(row, json.Deterministic(true))
	return string(text)
}

func TestFoldersGiveTheRowsThatDatasetsGives(t *testing.T) {
	golden, err := os.ReadFile("testdata/folders.jsonl")
	if err != nil {
		t.Fatal(err)
	}
	for line := range bytes.Lines(golden) {
		var folder struct {
			Files     files                          `json:"files"`
			DataFiles []string                       `json:"data_files"`
			Splits    map[string][]map[string]string `json:"splits"`
		}
		if err := json.Unmarshal(line, &folder); err != nil {
			t.Fatal(err)
		}
		inFolder(t, folder.Files)
		for _, split := range append(slices.Collect(maps.Keys(folder.Splits)), "", "train", "validation", "test") {
			rows, has := folder.Splits[split]
			if split == "" {
				rows, has = folder.Splits["train"]
			}
			var want []string
			for _, row := range rows {
				want = append(want, spell(row))
			}
			if folder.Files[cardFile] == "" { // datasets orders files by the pattern that they match, and may take one twice.
				want = slices.Compact(slices.Sorted(slices.Values(want)))
			}
			got, err := rowsOf(t, Spec{Path: ".", Split: split, DataFiles: folder.DataFiles}, hub.Options{})
			if has && (err != nil || !slices.Equal(got, want)) || !has && err == nil && folder.DataFiles == nil {
				t.Errorf("%q, split %q: got %q and %v, want %q", folder.Files, split, got, err, want)
			}
		}
	}
}

// inLayout makes a working folder whose files each have one row, which is the file's name.
func inLayout(t *testing.T, names string) {
	content := files{}
	for name := range strings.FieldsSeq(names) {
		switch path.Ext(name) {
		case ".jsonl":
			content[name] = `{"text": "` + name + `"}`
		case ".json":
			content[name] = `{"name": "` + name + `"}`
		case ".csv":
			content[name] = "text\n" + name
		default:
			content[name] = name
		}
	}
	inFolder(t, content)
}

func TestEachFileOfAFolderIsReadOrNamed(t *testing.T) {
	for _, c := range []struct{ split, read, leftOut string }{
		{read: "dev-diary.txt strength-training.txt test-drive.txt"},
		{read: "a.md b.MARKDOWN c.rst test.txt training.txt"},
		{read: "README.md eval.md install.md train.md"},
		{read: "dev/setup.md hr/leave.md testing/plan.txt training/week1.txt"},
		{read: "bus.txt train.txt"},
		{read: "Driving-Test.txt Train-Times.txt"},
		{read: "faq.jsonl more.csv staff-training.jsonl tips.md"},
		{read: "LICENSE.txt a.txt", leftOut: "README.md ideas photo.png"},
		{read: "a.md b.txt", leftOut: "package.json"},
		{read: "rows.jsonl", leftOut: "LICENSE.txt README.md rows.csv"},
		{read: "train.jsonl", leftOut: "eval_logs/1.txt training-notes.md"},
		{read: "sft_train.jsonl", leftOut: "eval_set.jsonl raw.jsonl"},
		{read: "train/a.md train/b.txt", leftOut: "other/c.md test/d.md"},
		{read: "dev/setup.txt faq.txt test/plan.txt"},
		{read: "dev-guide.txt faq.txt guide.txt"},
		{read: "train.txt", leftOut: "test.txt"},
		{split: "train", read: "dev-guide.txt training-tips.txt unit-testing.txt"},
		{split: "train", read: "faq.md test-plan.txt train-times.txt"},
		{split: "train", read: "hr/leave.txt training/week1.txt"},
		{split: "train", read: "train.txt", leftOut: "holdout.txt"},
		{split: "train", read: "plays_train.txt", leftOut: "poems_test.txt"},
		{split: "train", read: "training_rows.jsonl", leftOut: "raw.jsonl"},
		{split: "test", read: "my_test.txt", leftOut: "a.txt"},
	} {
		names := c.read + " " + c.leftOut
		inLayout(t, names)
		var notices string
		got, err := rowsOf(t, Spec{Path: ".", Split: c.split}, hub.Options{Notice: func(message string) { notices += message }})
		if err != nil || strings.Join(got, " ") != c.read {
			t.Errorf("%s: got %q and %v", names, got, err)
		}
		for name := range strings.FieldsSeq(c.leftOut) {
			if !strings.Contains(notices, name) {
				t.Errorf("%s: the notices %q do not name %s", names, notices, name)
			}
		}
	}
}

func TestACardIsNotANote(t *testing.T) {
	inFolder(t, files{cardFile: "---\nlicense: mit\n---\nAbout", "a.md": "a"})
	expect(t, hub.Options{Notice: func(message string) { t.Error(message) }}, []expectation{{Spec{Path: "."}, "a"}})
}

func TestNotesBesideATableOfOtherColumnsAreLeftOut(t *testing.T) {
	inLayout(t, "a.md b.md rows.json")
	for column, want := range map[string]string{"name": `{"name": "rows.json"}`, "prompt": "have no rows with a column"} {
		c, err := Open(t.Context(), Spec{Path: "."}, hub.Options{})
		if err != nil {
			t.Fatal(err)
		}
		var got []string
		for r, err := range c.Records(t.Context(), []string{column}) {
			got = append(got, string(r.JSON))
			if err != nil {
				got[len(got)-1] = err.Error()
			}
		}
		if len(got) != 1 || !strings.Contains(got[0], want) {
			t.Errorf("%s: got %q, want %q", column, got, want)
		}
	}
}

func TestSplitsAreToldApartInAnyCase(t *testing.T) {
	for _, names := range []string{
		"Train.jsonl Test.jsonl", "train.csv TEST.csv", "TrainData.txt TestData.txt", "Train/a.txt Test/b.txt",
		"trainset.jsonl testset.jsonl",
	} {
		inLayout(t, names)
		for i, split := range []string{"train", "test"} {
			got, err := rowsOf(t, Spec{Path: ".", DefaultSplit: split}, hub.Options{})
			if want := strings.Fields(names)[i : i+1]; err != nil || !slices.Equal(got, want) {
				t.Errorf("%s: got %q and %v, want %q", names, got, err, want)
			}
		}
	}
}

func TestATestSetIsNotTheTrainingSet(t *testing.T) {
	inFolder(t, files{
		"all/a.txt": "a", "all/unit-test.txt": "u", "other/b.txt": "b", "held.txt": "h", "two/train.txt": "", "two/test.txt": "",
		"card/README.md": "---\nconfigs:\n- data_files: c.txt\n---\n", "card/c.txt": "c",
	})
	const lacking, same = "since its files are not divided", "would be both trained on and tested on"
	for _, c := range []struct {
		training string
		test     Spec
		want     string
	}{
		{"all", Spec{Path: "other", Split: "test"}, lacking},
		{"all", Spec{Path: "all", Split: "train+validation[:1]"}, lacking},
		{"all", Spec{Path: "card", Split: "test"}, lacking},
		{"all", Spec{Path: "./other/../all"}, same},
		{"all", Spec{Path: "all", Split: "test"}, same},
		{"all/a.txt", Spec{Path: "all"}, same},
		{"card", Spec{Path: "card"}, same},
		{"held.txt", Spec{Path: "held.txt", Split: "test"}, same},
		{"held.txt", Spec{Path: "held.txt", Split: "test[-1:]"}, ""},
		{"all", Spec{Path: "all", Split: "train[-1:]"}, ""},
		{"all", Spec{Path: "other"}, ""},
		{"all", Spec{Path: "other", Split: "train"}, ""},
		{"all", Spec{Path: "held.txt"}, ""},
		{"all", Spec{Path: "held.txt", Split: "train"}, ""},
		{"all", Spec{Path: "held.txt", Split: "test"}, ""},
		{"two", Spec{Path: "two"}, ""},
	} {
		training, err := Open(t.Context(), Spec{Path: c.training}, hub.Options{})
		if err != nil {
			t.Fatal(err)
		}
		c.test.DefaultSplit = "test"
		test, err := Open(t.Context(), c.test, hub.Options{})
		if err == nil {
			err = test.CheckApart(training)
		}
		if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s and %+v: got %v, want %q", c.training, c.test, err, c.want)
		}
	}
}

func inCardFolder(t *testing.T, parameter, name string) {
	inFolder(t, files{cardFile: "---\nconfigs:\n- " + parameter + "\n---\n", name: `{"rows": []}`})
}

func TestACardsParameterThatIsNotHonouredIsNamed(t *testing.T) {
	for parameter, name := range map[string]string{
		"sample_by: word": "a.txt", "encoding: latin-1": "a.txt", "field: data": "a.json", "sep: '::'": "a.csv",
		"header: [0, 1]": "a.csv", "nrows: 5": "a.tsv", "quotechar: \"'\"": "a.csv", "filters: [[n, '>', 1]]": "a.parquet",
	} {
		inCardFolder(t, parameter, name)
		key, _, _ := strings.Cut(parameter, ":")
		if _, err := rowsOf(t, Spec{Path: "."}, hub.Options{}); err == nil || !strings.Contains(err.Error(), "s "+key+" ") {
			t.Errorf("%s: got %v", parameter, err)
		}
	}
}

func TestACardsParametersAreInTheFingerprint(t *testing.T) {
	seen := map[string]bool{}
	for _, parameter := range []string{"sample_by: line", "sample_by: document"} {
		inCardFolder(t, parameter, "a.txt")
		c, err := Open(t.Context(), Spec{Path: "."}, hub.Options{})
		if err != nil {
			t.Fatal(err)
		}
		fingerprint, _ := c.Fingerprint(t.Context(), math.MaxInt64)
		seen[fingerprint] = true
	}
	if len(seen) != 2 {
		t.Errorf("got %v", seen)
	}
}
