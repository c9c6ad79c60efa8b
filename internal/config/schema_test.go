package config

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
)

// A schema is a JSON Schema of draft 7, the one that editors know best.
type schema map[string]any

func renderSchema(t *testing.T) string {
	root := schema{
		"$schema": "http://json-schema.org/draft-07/schema#", "title": "shoal config", "type": "object",
		"$comment":    "Generated from the table of keys: go test ./internal/config -run Doc -update",
		"definitions": schema{"dataset": schemaOfTable(datasetKeys(new(Dataset))), "reward": schemaOfTable(rewardKeys(new(RewardFunc)))},
	}
	maps.Copy(root, schemaOfTable(Keys()))
	text, err := json.Marshal(root, json.Deterministic(true), jsontext.WithIndent(" "), jsontext.EscapeForHTML(true))
	if err != nil {
		t.Fatal(err)
	}
	return string(text) + "\n"
}

// schemaOfTable matches the keys that are not honoured by pattern, so that editors explain them but do not offer them.
// No key is required, since a flag or the DeepSpeed config may supply it.
func schemaOfTable(keys table) schema {
	properties, patterns := schema{}, schema{}
	for _, g := range groupsOf(keys, Honoured) {
		for _, name := range table(g.Keys).names() {
			properties[name] = schemaOfKey(g.Keys[0])
		}
	}
	for class, format := range map[Class]string{
		NoEffect: "No effect, because %s.", Skipped: "Draws a warning: %s.",
		Unsupported: "Refused unless switched off: this version does not support %s.",
	} {
		for _, g := range groupsOf(keys, class) {
			pattern := "^(" + strings.Join(table(g.Keys).names(), "|") + ")$"
			patterns[pattern] = schema{"description": fmt.Sprintf(format, g.Doc)}
		}
	}
	return schema{"properties": properties, "patternProperties": patterns, "additionalProperties": false}
}

// schemaOfKey always allows null, which unsets a key, and text, which may spell a number or stand for a list of one.
func schemaOfKey(k Key) schema {
	s := schema{}
	if k.Doc != "" {
		s["description"] = k.Doc
	}
	if k.Default != "" {
		s["default"], _ = jsonScalar(literal(k.Default))
	}
	switch numeric := k.Type == "integer" || k.Type == "number"; {
	case strings.HasSuffix(k.Name, "reward_funcs"):
		s["items"] = schema{"$ref": "#/definitions/reward"}
	case k.inner != nil && k.Type == "list":
		s["items"] = schema{"$ref": "#/definitions/dataset"} // the only other list of maps
	case k.inner != nil:
		maps.Copy(s, schemaOfTable(k.inner))
		if k.words != nil {
			s["anyOf"] = []schema{{"type": "object"}, {"enum": enumOf(k.words)}}
		}
	case numeric:
		s["type"] = []string{k.Type, "string", "null"}
		s["pattern"] = "^(" + strings.Join(append([]string{"[-+.0-9][-+.0-9_eE]*"}, k.words...), "|") + ")$"
	case k.Type == "bool":
		words := append(strings.Fields("yes no on off 1 0"), k.words...)
		s["anyOf"] = []schema{{"type": "boolean"}, {"enum": enumOf(words)}}
	case k.Type == textType && k.words != nil:
		s["enum"] = enumOf(k.words)
	}
	return s
}

// enumOf lists words as a reader of YAML 1.2 sees them, and null.
func enumOf(words []string) (values []any) {
	for _, word := range words {
		var value any
		if json.Unmarshal([]byte(word), &value) != nil {
			value = word // anything but a number or a boolean stays text
		}
		values = append(values, value)
	}
	return append(values, nil)
}

func TestSchemaFollowsTheTable(t *testing.T) {
	var root struct {
		Properties map[string]struct {
			Default    any
			Enum       []any
			Properties map[string]any
		}
	}
	if err := json.Unmarshal([]byte(renderSchema(t)), &root, json.MatchCaseInsensitiveNames(true)); err != nil {
		t.Fatal(err)
	}
	keys := root.Properties
	if keys["seed"].Default != 42.0 || !slices.Contains(keys["lr_scheduler"].Enum, "cosine") ||
		keys["deepspeed"].Properties["zero_optimization"] == nil {
		t.Errorf("got %+v", keys)
	}
	if _, offered := keys["qat"]; offered {
		t.Error("a refused key is offered")
	}
}
