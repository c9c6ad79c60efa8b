package table

import (
	"slices"
	"strings"
	"testing"
)

func TestACellThatLooksLikeTheHeaderIsACell(t *testing.T) {
	for file, want := range map[string]string{
		"note,kind\na,photo\nb,text\nc,photo\n":      `2 {"note":"a","kind":"photo"}`,
		"note;kind\na;Text\n":                        `2 {"note":"a","kind":"Text"}`,
		"note,kind,tag\na,text,\nb,c,d\n":            `2 {"note":"a","kind":"text","tag":null}`,
		"note,kind,tag\na,text\nb,c,d\n":             `2 {"note":"a","kind":"text","tag":null}`,
		",kind\n0,text\n1,b\n":                       `2 {"":"0","kind":"text"}`,
		"note,kind\n\na,text\n\nb,c\n":               `3 {"note":"a","kind":"text"}`,
		"note,kind\na,b\n\nc,text\nd,e\n":            `2 {"note":"a","kind":"b"}`,
		"note,kind\n\na,text\nb,c\n":                 `3 {"note":"a","kind":"text"}`,
		"word\ntext\nb\n":                            `2 {"word":"text"}`,
		"Key word\nan a\ntext\nb\n":                  `2 {"Key word":"an a"}`,
		"id,tags\n1,a|text|b\n2,c|d|e\n":             `2 {"id":"1","tags":"a|text|b"}`,
		"the id,note\n1,\"a\n\ntext\nb\"\n2,c\n":     `2 {"the id":"1","note":"a\n\ntext\nb"}`,
		"My notes\ntext\na\n":                        `3 {"text":"a"}`,
		"My notes\nOf May\n\ntext\na\n":              `5 {"text":"a"}`,
		"Notes\n\ntext\na\n":                         `4 {"text":"a"}`,
		"Notes, May\n\nid,text\n1,a\n":               `4 {"id":"1","text":"a"}`,
		"Notes,,\nSaved,in May,\nid,text,n\n1,a,2\n": `4 {"id":"1","text":"a","n":"2"}`,
		"Text\n\nid,text\n1,a\n":                     `4 {"id":"1","text":"a"}`,
	} {
		if got, err := read(CSV, file); err != nil || len(got) == 0 || got[0] != want {
			t.Errorf("%q: got %q and %v, want %s first", file, got, err, want)
		}
	}
}

func TestATSVCellMayStartWithAQuote(t *testing.T) {
	for file, want := range map[string][]string{
		"id\ttext\n1\t\"Hi,\" it said\n2\t\"Bye\"\n": {`2 {"id":"1","text":"\"Hi,\" it said"}`, `3 {"id":"2","text":"\"Bye\""}`},
		"text\tid\n\"Open\t1\nShut\t2\n":             {`2 {"text":"\"Open","id":"1"}`, `3 {"text":"Shut","id":"2"}`},
		"id\ttext\n1\t\"Open\n2\tShut\"\n":           {`2 {"id":"1","text":"\"Open"}`, `3 {"id":"2","text":"Shut\""}`},
		"id\ttext\n1\t\"a\nb\"\n":                    {`2 {"id":"1","text":"a\nb"}`},
		"text\n\"Hi,\" it said\n":                    {`2 {"text":"\"Hi,\" it said"}`},
	} {
		if got, err := read(TSV, file); err != nil || !slices.Equal(got, want) {
			t.Errorf("%q: got %q and %v, want %q", file, got, err, want)
		}
	}
	const header, stray = "id\ttext\n", "1\t\"Hi,\" it said\n"
	long := strings.Repeat("1\ta\n", sampleBytes/4)
	for file, want := range map[string]string{
		header + "1\t\"a \"\"b\"\"\"\n" + stray: "line 3: text or a space follows a quoted cell; a cell that starts with a quote",
		header + stray + "1\t\"a\nb\"\n":        "line 2: text or a space follows a quoted cell",
		header + long + stray:                   "a cell that starts with a quote",
		header + stray + long + "1\t\"a\nb\"\n": "begins with a quote but is not quoted",
	} {
		if _, err := read(TSV, file); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q: got %v, want %q", file, err, want)
		}
	}
}
