package config

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const mask = "***"

var (
	secretName = regexp.MustCompile(`(?i)secret|password|credential|api_?key|^(.*(auth|access|hub|hf)_?)?token$`)
	secretText = regexp.MustCompile(`(hf_)[A-Za-z0-9]{20,}|(://)[^/\s]+(@)`)
	urlQuery   = regexp.MustCompile(`(://[^\s?]+\?)[^\s"]+`)
)

// Redact masks Hub tokens, and the user and the query of a URL.
func Redact(text string) string {
	return urlQuery.ReplaceAllString(secretText.ReplaceAllString(text, "$1$2"+mask+"$3"), "$1"+mask)
}

// plainWord matches text that means the same in YAML with no quotes around it.
var plainWord = regexp.MustCompile(`^[-+]?[\w./][\w./+-]*$`)

// spell writes n as YAML on one line that is read back as the same value. Of a map it keeps only what keys honours,
// unless that is nil. With masked, it hides whatever looks like a credential.
func (n *node) spell(keys table, masked bool) string {
	var parts []string
	switch n.shape {
	case null:
		return "null"
	case scalar:
		text := n.text
		if masked {
			text = Redact(text)
		}
		if n.quoted || !plainWord.MatchString(text) || strings.EqualFold(text, "null") {
			return strconv.Quote(text)
		}
		return text
	case list:
		for _, item := range n.items {
			parts = append(parts, item.spell(keys, masked))
		}
		return "[" + strings.Join(parts, ", ") + "]"
	}
	for _, e := range n.entries {
		k, _ := keys.find(e.name)
		value := e.value.spell(k.inner, masked)
		if masked && secretName.MatchString(e.name) {
			value = strconv.Quote(mask)
		}
		if keys == nil || k.Name != "" && k.Class == Honoured {
			parts = append(parts, literal(e.name).spell(nil, masked)+": "+value)
		}
	}
	slices.Sort(parts) // a map in another order is the same value
	return "{" + strings.Join(parts, ", ") + "}"
}
