package cli

import (
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/shoal/shoal/internal/config"
)

// configVerbs returns the verbs that read a config, each with its help.
func configVerbs(t *testing.T) map[*cobra.Command]string {
	verbs := map[*cobra.Command]string{}
	for _, verb := range newRoot().Commands() {
		if verb.Flags().Lookup("base-model") != nil {
			verbs[verb] = verb.UsageString()
		}
	}
	if len(verbs) != len(relevantFlags)+1 {
		t.Fatalf("%d verbs read a config, but relevantFlags has %d besides train", len(verbs), len(relevantFlags))
	}
	return verbs
}

func TestHelpShowsEveryRelevantFlag(t *testing.T) {
	for verb, help := range configVerbs(t) {
		for name := range strings.FieldsSeq(relevantFlags[verb.Name()]) {
			if !strings.Contains(help, "\n      --"+dashed(name)+" ") {
				t.Errorf("the help of %s lacks %s", verb.Name(), name)
			}
		}
	}
}

func TestEveryVerbAcceptsEveryKey(t *testing.T) {
	args := []string{"--ranks=1", "--threads=1"}
	for _, key := range config.Keys() {
		for _, name := range spellings(key) {
			args = append(args, "--"+name+"=1")
		}
	}
	for verb := range configVerbs(t) {
		if err := verb.ParseFlags(args); err != nil {
			t.Errorf("%s: %v", verb.Name(), err)
		}
	}
}

func TestTrainListsEachHonouredKeyUnderItsSubject(t *testing.T) {
	headings, flagName := map[string]string{}, regexp.MustCompile(`(?m)^      --(\S+)`)
	for section := range strings.SplitSeq(newTrain().UsageString(), "\n\n") {
		heading, _, _ := strings.Cut(section, ":\n")
		for _, match := range flagName.FindAllStringSubmatch(section, -1) {
			headings[match[1]] = heading
		}
	}
	for _, key := range config.Keys() {
		heading, listed := headings[dashed(key.Name)]
		if listed != (key.Class == config.Honoured) || heading != key.Subject {
			t.Errorf("%s, whose subject is %q, is under %q", key.Name, key.Subject, heading)
		}
	}
}
