package reward

import (
	"context"
	"fmt"
	"math/big"
	"math/rand/v2"
	"strings"
	"testing"

	"golang.org/x/text/language"
	"golang.org/x/text/message"
)

func scoreOne(t *testing.T, f Func, s Sample) float64 {
	t.Helper()
	scores, err := f.Score(context.Background(), []Sample{s})
	if err != nil {
		t.Fatal(err)
	}
	return scores[0]
}

var finalNumbers = map[string]string{
	"So she has 18.":                     "18",
	"It costs $1,234.50 in all":          "2469/2",
	"a loss of -$5":                      "-5",
	"x = −0.25":                          "-1/4",
	"about .5":                           "1/2",
	"That is all.5":                      "5",
	"wait...7":                           "7",
	"pages 3-5":                          "5",
	"1,2,3":                              "3",
	"12,3456":                            "3456",
	"007":                                "7",
	"1.5e3 metres":                       "1500",
	"3/4 of it":                          "3/4",
	"12345678901234567891":               "12345678901234567891",
	`\boxed{1} no, \boxed{-42}, of 50`:   "-42",
	`\boxed{\text{about } 1{,}000} or 2`: "1000",
	`\boxed{-\frac{1}{2}} by step 3`:     "-1/2",
	`\boxed{12`:                          "12",
	"2*36=<<2*36=72>>72\n#### 72 (of 9)": "72",
	"#### -1,000\nCheck 3":               "-1000",
	"#### Step 1\nSo it is 9":            "9",
	"#### 2. Add\nSo it is 9":            "9",
	`\boxed{x} is 4`:                     "",
	"1/0":                                "",
	"none":                               "",
	strings.Repeat("9", 1001):            "",
}

func TestFinalNumber(t *testing.T) {
	for text, want := range finalNumbers {
		got := ""
		if n := finalNumber(text); n != nil {
			got = n.RatString()
		}
		if got != want {
			t.Errorf("%.50q: got %.50q, want %q", text, got, want)
		}
	}
}

func TestNumberMatchReadsEverySpelling(t *testing.T) {
	random, english := rand.New(rand.NewPCG(1, 2)), message.NewPrinter(language.English)
	for range 200 {
		value := float64(random.IntN(2e9)-1e9) / 100
		row := Sample{Columns: fmt.Appendf(nil, `{"answer": %v}`, value)}
		for _, form := range []string{"First 3, then %.2f.", `\boxed{%.4f} in 2 steps`, "#### %.2f\n1"} {
			for off, want := range map[float64]float64{0: 1, 0.01: 0} {
				row.Completion = english.Sprintf(form, value+off)
				if got := scoreOne(t, NumberMatch(""), row); got != want {
					t.Fatalf("%q scores %v against %v", row.Completion, got, value)
				}
			}
		}
	}
}

func FuzzFinalNumber(f *testing.F) {
	for text := range finalNumbers {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		finalNumber(text)
		if got := finalNumber(text + ` \boxed{-7}`); got == nil || got.Cmp(big.NewRat(-7, 1)) != 0 {
			t.Fatalf("a box after %q gives %v", text, got)
		}
	})
}

func TestBuiltInRewards(t *testing.T) {
	regex, err := Regex(`(?s)<a>.*</a>(?!x)`)
	if err != nil {
		t.Fatal(err)
	}
	row := Sample{Expected: "Paris\n", Columns: []byte(`{"answer": "Rome", "n": 4}`), CompletionIDs: make([]int32, 8)}
	for _, c := range []struct {
		f    Func
		want map[string]float64
	}{
		{ExactMatch(""), map[string]float64{" Paris": 1, "paris": 0, "Rome": 0, "": 0}},
		{ExactMatch("answer"), map[string]float64{"Rome\n": 1, "Paris": 0}},
		{ExactMatch("n"), map[string]float64{"4": 1, "4.0": 0}},
		{regex, map[string]float64{"so <a>\n</a>.": 1, "<a></a>x": 0, "\xff": 0}},
		{ValidJSON(), map[string]float64{` {"a": [1]} `: 1, "[]": 1, "1": 0, `{"a": 1,}`: 0, "{} {}": 0, `{"a":1,"a":2}`: 0, "": 0}},
		{Length(0, 2, Tokens), map[string]float64{"": 0.25}},
		{Length(2, 3, Words), map[string]float64{"": 0, "a": 0.5, "a  b": 1, "a b c": 1, "a b\nc d": 0.75}},
		{Length(4, 0, Characters), map[string]float64{"éé": 0.5, "a long text": 1}},
	} {
		for completion, want := range c.want {
			row.Completion = completion
			if got := scoreOne(t, c.f, row); got != want {
				t.Errorf("%s gives %q %v, want %v", c.f.Name, completion, got, want)
			}
		}
	}
}

func TestPatternsDifferFromPythonsAsTheManualSays(t *testing.T) {
	for pattern, text := range map[string]string{`\w`: "é", `\d`: "٣", `\s`: "\u2003", `a$`: "a\n"} {
		if f, err := Regex(pattern); err != nil || scoreOne(t, f, Sample{Completion: text}) != 0 {
			t.Errorf("%s matches %q, or %v", pattern, text, err)
		}
	}
}

func TestRowsWithNoAnswerAreRefused(t *testing.T) {
	for _, c := range []struct {
		f             Func
		columns, want string
	}{
		{ExactMatch(""), "", "no value in the column answer or solution; add the right answer"},
		{ExactMatch("gold"), `{"gold": null, "label": 1}`, `the column gold; add one, or set the reward's column to one of ["label"]`},
		{NumberMatch(""), `{"solution": "many"}`, `the right answer "many" does not end in a number`},
	} {
		if err := c.f.Check(Sample{Columns: []byte(c.columns)}); !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("got %v, want %s", err, c.want)
		}
	}
}
