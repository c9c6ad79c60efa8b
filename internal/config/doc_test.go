package config

import (
	_ "embed"
	"flag"
	"os"
	"strings"
	"testing"
	"text/template"

	"github.com/shoal/shoal/internal/format/yamlparse"
	"github.com/shoal/shoal/internal/text/chat"
)

var update = flag.Bool("update", false, "rewrite docs/config.md and the JSON Schema from the table of keys")

//go:embed testdata/config.md.tmpl
var docTemplate string

// A docGroup is a row of the reference: neighbouring keys that share a reason.
type docGroup struct {
	Doc  string
	Keys []Key
}

func groupsOf(keys table, class Class) (groups []docGroup) {
	for _, k := range keys {
		if k.Class != class {
			continue
		}
		if len(groups) == 0 || groups[len(groups)-1].Doc != k.Doc || class == Honoured {
			groups = append(groups, docGroup{Doc: k.Doc})
		}
		last := &groups[len(groups)-1]
		last.Keys = append(last.Keys, k)
	}
	return groups
}

// flatten replaces each block with its keys, named by their paths.
func flatten(parent string, keys table) (flat table) {
	for _, k := range keys {
		k.Name = nested(parent, k.Name)
		for i, alias := range k.Aliases {
			k.Aliases[i] = nested(parent, alias)
		}
		if k.inner == nil {
			flat = append(flat, k)
		}
		flat = append(flat, flatten(k.Name, k.inner)...)
	}
	return flat
}

func renderDoc(t *testing.T) string {
	of := func(class Class) func(table) []docGroup {
		return func(keys table) []docGroup { return groupsOf(keys, class) }
	}
	page := template.Must(template.New("").Funcs(template.FuncMap{
		"honoured": of(Honoured), "noEffect": of(NoEffect), "skipped": of(Skipped), "unsupported": of(Unsupported),
		"required": func(k Key) bool { return k.required },
		"rival":    func(k Key) string { return k.rival },
	}).Parse(docTemplate))
	d := new(decoder)
	var out strings.Builder
	err := page.Execute(&out, map[string]any{
		"All": d.keys(), "Model": d.modelKeys(), "Data": d.dataKeys(), "Dataset": datasetKeys(new(Dataset)),
		"Chat": d.chatKeys(), "Source": sourceKeys(new(Dataset)), "Conversation": conversationKeys(new(chat.Options)),
		"Custom": customFormatKeys(new(CustomFormat)),
		"Batch":  d.batchKeys(), "Optimizer": d.optimizerKeys(), "OptimArgs": optimArgKeys(new(OptimArgs)),
		"Schedule": append(d.scheduleKeys(), d.loggingKeys()...), "Engine": d.engineKeys(), "Plugins": pluginKeys(),
		"Sharding": d.shardingKeys(), "FSDP": d.fsdpKeys(), "DeepSpeed": flatten("", d.deepSpeedKeys()),
		"Partial": d.partialKeys(), "LoRA": append(d.adapterKeys(), d.loraKeys()...), "SpecialTokens": specialTokenKeys(new(SpecialTokens)),
		"TRL": d.trlKeys(), "Reward": rewardKeys(new(RewardFunc)), "Answering": d.answeringKeys(),
		"Saving": d.savingKeys(), "Stock": stockConfigs,
		"MaxKiB": maxFileBytes >> 10, "MaxValues": maxValues, "MaxDepth": maxDepth, "MaxKeyBytes": yamlparse.MaxKeyBytes,
		"MaxProblems": maxProblems, "MaxTabs": yamlparse.MaxTabs,
	})
	if err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func TestDocIsCurrent(t *testing.T) {
	wantCurrent(t, "docs/config.md", renderDoc(t))
	wantCurrent(t, "docs/shoal.schema.json", renderSchema(t))
}

func wantCurrent(t *testing.T, name, want string) {
	t.Helper()
	file := "../../" + name
	if *update {
		if err := os.WriteFile(file, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	got, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	if string(got) != want {
		t.Errorf("%s is stale; run: go test ./internal/config -run Doc -update", name)
	}
}
