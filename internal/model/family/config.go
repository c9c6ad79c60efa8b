package family

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"maps"
	"strings"

	"github.com/shoal/shoal/internal/format/pyjson"
)

// Limits on a config, all far above those of published models. They keep every count of elements within an int64,
// and every token id and position exact as a float32.
const (
	maxConfigBytes = 4 << 20
	maxNesting     = 32
	maxLayers      = 1 << 10
	maxHeads       = 1 << 10
	maxHeadSize    = 1 << 12
	maxExperts     = 1 << 12
	maxTaps        = 1 << 6
	maxStreams     = 1 << 6
	maxWidth       = 1 << 17
	maxInner       = 1 << 20
	maxClasses     = 1 << 16
	maxVocabulary  = 1 << 24
	maxPositions   = 1 << 24
)

// overridesKey is where a user writes the overrides.
const overridesKey = "overrides_of_model_config"

func parseConfig(path string, text []byte, overrides map[string]any) (*fields, error) {
	stored, err := decodeObject(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if overrides != nil {
		// A trip through JSON gives the values the same Go types as those of the file.
		text, err = json.Marshal(overrides, pyjson.Lenient, json.FormatNilSliceAsNull(true), json.FormatNilMapAsNull(true))
		if err == nil {
			overrides, err = decodeObject(text)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", overridesKey, err)
		}
	}
	return newFields(&reading{path: path, faulty: map[string]bool{}}, "", stored, overrides), nil
}

var errNesting = fmt.Errorf("nested deeper than the limit of %d levels", maxNesting)

func decodeObject(text []byte) (map[string]any, error) {
	text = pyjson.Mend(text)
	var value any
	err := json.Unmarshal(text, &value, pyjson.Lenient, json.WithUnmarshalers(json.UnmarshalFromFunc(decodeValue)))
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		line := 1 + bytes.Count(text[:min(int(syntax.ByteOffset), len(text))], []byte("\n"))
		return nil, fmt.Errorf("line %d: not valid JSON: %w", line, syntax.Err)
	}
	if err != nil {
		return nil, errNesting // any value fits an any, so nothing else can fail
	}
	object, ok := value.(map[string]any)
	if !ok {
		return nil, fmt.Errorf("expected a JSON object, found %s", show(value))
	}
	return object, nil
}

// decodeValue keeps a number as the jsontext.Value that spells it, so that it is saved unchanged.
func decodeValue(decoder *jsontext.Decoder, value *any) error {
	*value = nil // of two fields with one name, the last replaces the first
	switch kind := decoder.PeekKind(); {
	case kind == '0':
		*value = jsontext.Value{}
	case (kind == '{' || kind == '[') && decoder.StackDepth() >= maxNesting:
		return errNesting
	}
	return errors.ErrUnsupported // which has the value decoded in the usual way
}

// merge returns a copy of object with the changes applied. Objects merge field by field, and nil drops a field.
func merge(object, changes map[string]any) map[string]any {
	merged := map[string]any{}
	maps.Copy(merged, object)
	for name, change := range changes {
		switch change := change.(type) {
		case nil:
			delete(merged, name)
		case map[string]any:
			inner, _ := merged[name].(map[string]any)
			merged[name] = merge(inner, change)
		default:
			merged[name] = change
		}
	}
	return merged
}

// formatConfig lays a config out as transformers does: sorted, and indented by two spaces.
func formatConfig(values map[string]any) []byte {
	return append(encode(values, jsontext.WithIndent("  ")), '\n')
}

func encode(value any, options ...json.Options) []byte {
	options = append(options, pyjson.Lenient, json.Deterministic(true), jsontext.EscapeForJS(true))
	text, _ := json.Marshal(value, options...) // decoded JSON always encodes
	return text
}

// show spells a value for a message, on one short line.
func show(value any) string {
	const longest = 60
	text := encode(value)
	if len(text) > longest {
		return strings.ToValidUTF8(string(text[:longest]), "") + "..."
	}
	return string(text)
}
