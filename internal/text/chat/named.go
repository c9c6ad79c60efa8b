package chat

import (
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/ardanlabs/jinja"

	"github.com/shoal/shoal/internal/base/suggest"
)

// A namedField is a field of messages that the config names. A message may lack it, but if all do it is mistyped.
type namedField struct {
	setting, key string
	seen         atomic.Bool
}

// namedFields returns those of the options. A usual name is no mistake, since configs often spell out the defaults.
func namedFields(o *Options) (named []*namedField) {
	if o.FieldTraining != "" && !slices.Contains(flagKeys, o.FieldTraining) {
		named = append(named, &namedField{setting: "message_field_training", key: o.FieldTraining})
	}
	for _, target := range sortedKeys(o.PropertyMappings) {
		if source := o.PropertyMappings[target]; source != target && target != "role" && target != "content" {
			named = append(named, &namedField{setting: fmt.Sprintf("%.40s in message_property_mappings", target), key: source})
		}
	}
	return named
}

// noteNames records which named fields some messages have. It fails if they have nearly such a name in its place.
func (r *reader) noteNames(messages []jinja.Value) error {
	for _, n := range r.named {
		if slices.ContainsFunc(messages, func(m jinja.Value) bool { return m.AsDict().Has(n.key) }) {
			n.seen.Store(true)
			continue
		}
		for _, m := range messages {
			others := slices.DeleteFunc(slices.Clone(m.AsDict().Keys), func(key string) bool {
				return key == r.roleKey(m) || key == r.contentKey(m) || r.targets[key] != nil || key == r.FieldTraining ||
					slices.Contains([]string{"tool_calls", "tool_call_id", "name"}, key)
			})
			if hint := suggest.Hint(n.key, others); hint != "" {
				return fmt.Errorf("%s is %.40q, which no message of the row has%s", n.setting, n.key, hint)
			}
		}
	}
	return nil
}

// CheckNames fails if the options name a field that no message so far has had. Call it after a data set's last row.
func (e *Encoder) CheckNames() error {
	for _, n := range e.reader.named {
		if !n.seen.Load() {
			return fmt.Errorf("%s is %.40q, but no message has that field; correct the name, or remove it", n.setting, n.key)
		}
	}
	return nil
}
