package checkpoint

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// maxChanges is how many differences a message spells out.
const maxChanges = 3

// Identity holds, by name, what must stay the same for a run to go on. A later release may add a fact only if it is
// absent from every run that this one can make.
type Identity map[string]string

// Changes says how now differs from the earlier identity, or returns "" if it does not.
func (id Identity) Changes(now Identity) string {
	names := slices.AppendSeq(slices.Collect(maps.Keys(id)), maps.Keys(now))
	slices.Sort(names)
	var changes []string
	for _, name := range slices.Compact(names) {
		if id[name] != now[name] {
			changes = append(changes,
				fmt.Sprintf("%.80s was %.80s and is now %.80s", name, cmp.Or(id[name], "unset"), cmp.Or(now[name], "unset")))
		}
	}
	if more := len(changes) - maxChanges; more > 0 {
		changes = append(changes[:maxChanges], fmt.Sprintf("and %d more", more))
	}
	return strings.Join(changes, ", ")
}

// Checksum words the start of a SHA-256 as the values of an Identity do.
func Checksum(content []byte) string { return fmt.Sprintf("checksum %.8x", sha256.Sum256(content)) }
