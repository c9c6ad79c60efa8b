package chat

import (
	"fmt"
	"maps"
	"slices"

	"github.com/ardanlabs/jinja"

	"github.com/shoal/shoal/internal/base/suggest"
)

// maxNamedFields is how many bits of [Encoding.Named] are used.
const maxNamedFields = 32

// A namedField is a field or a role that the config names. A message may lack it, but if all do it is mistyped.
type namedField struct {
	setting, key string
	isRole       bool
}

// namedFields returns those of the options. A usual name is no mistake, since configs often spell out the defaults.
func (o Options) namedFields() (named []namedField) {
	if o.FieldTraining != "" && !slices.Contains(flagKeys, o.FieldTraining) {
		named = append(named, namedField{setting: "message_field_training", key: o.FieldTraining})
	}
	for _, target := range sortedKeys(o.PropertyMappings) {
		if source := o.PropertyMappings[target]; source != target && target != "role" && target != "content" {
			named = append(named, namedField{setting: fmt.Sprintf("%.40s in message_property_mappings", target), key: source})
		}
	}
	mapped := slices.Concat(slices.Collect(maps.Values(o.Roles))...)
	for _, role := range o.RolesToTrain {
		if usualRole(role) == "" && o.Roles[role] == nil && !slices.Contains(mapped, role) {
			named = append(named, namedField{"a role in roles_to_train", role, true})
		}
	}
	return named[:min(len(named), maxNamedFields)]
}

// CheckNamed fails if the options name a field that no message of a data set has. seen is the union of its rows' Named.
func (o Options) CheckNamed(seen uint) error {
	for i, n := range o.namedFields() {
		if seen&(1<<i) == 0 {
			return fmt.Errorf("%s is %.40q, but no message has that; correct the name, or remove it", n.setting, n.key)
		}
	}
	return nil
}

// findNamed notes which named fields some messages have. It fails if they have nearly such a name in its place.
func (r *reader) findNamed(c *conversation, messages []jinja.Value) error {
	for i, n := range r.named {
		has := func(m jinja.Value) bool { return m.AsDict().Has(n.key) }
		if n.isRole {
			has = func(m jinja.Value) bool {
				role, _ := plainText(get(m, r.roleKey(m)))
				return fold(role) == fold(n.key)
			}
		}
		found := slices.ContainsFunc(messages, has)
		if found {
			c.named |= 1 << i
		}
		if found || n.isRole {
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
